#include "cli/io/command.h"

#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_error(errno, "cannot make a pipe");
    reading = Descriptor::adopt(ends[0]);
    writing = Descriptor::adopt(ends[1]);
  }
  void read_some() {
    std::array<char, 1 << 16> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const ssize_t bytes = read(reading.get(), buffer.data(), buffer.size());
    if (bytes > 0) text.append(buffer.data(), bytes);
    if (bytes == 0) reading.close();
  }

  Descriptor reading, writing;
  std::string text;
};

// It leads a process group, so that all which it starts ends with it.
class Child {
 public:
  Child(std::vector<std::string> words, Pipe& output, Pipe& errors) {
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, output.writing.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, errors.writing.get(), STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int error = posix_spawnp(&pid_, arguments[0], &files, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) throw_error(error, "cannot run " + words[0]);
    output.writing.close();
    errors.writing.close();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (has_ended_) return;
    kill(-pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  bool has_ended() { return has_ended_ = has_ended_ || waitpid(pid_, &status_, WNOHANG) != 0; }
  bool has_failed() const { return status_ != 0; }

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  bool has_ended_ = false;
};

std::string last_line_of(std::string_view text) {
  text = trimmed(text);
  return std::string(text.substr(text.rfind('\n') + 1).substr(0, 200));
}

}  // namespace

std::string output_of(const std::vector<std::string>& words, Nanos timeout, std::size_t most_bytes) {
  constexpr int kLookEveryMilliseconds = 20;
  Pipe output, errors;
  Child child(words, output, errors);
  // Its errors may stay open, as in the connection that ssh leaves for next time.
  for (const Nanos deadline = monotonic_now() + timeout;;) {
    const bool is_over = !output.reading.valid() && child.has_ended();
    std::array<pollfd, 2> pipes{{{output.reading.get(), POLLIN}, {errors.reading.get(), POLLIN}}};
    poll(pipes.data(), pipes.size(), is_over ? 0 : kLookEveryMilliseconds);
    if (pipes[0].revents) output.read_some();
    if (pipes[1].revents) errors.read_some();
    if (is_over) break;
    if (output.text.size() + errors.text.size() > most_bytes)
      throw std::runtime_error("its answer is too large");
    if (monotonic_now() > deadline) throw std::runtime_error("no answer within " + duration_text(timeout));
  }
  if (child.has_failed())
    throw std::runtime_error(errors.text.empty() ? "the command failed" : last_line_of(errors.text));
  return std::move(output.text);
}

void allow_most_open_files() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace ringside::cli
