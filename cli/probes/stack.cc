// py-spy reads a Python stack from the process's memory, so it needs no GIL. Native stacks are left out:
// unwinding one stops its thread, and a reader that is killed then can leave it so.
#include "cli/probes/stack.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>

#include <algorithm>
#include <future>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "cli/io/command.h"
#include "cli/probes/probe.h"
#include "cli/probes/processes.h"
#include "common/base/kernel_file.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostFrames = 32, kMostFramesOfOthers = 8, kMostKindsOfThread = 16,
                      kMostThreadsRead = 1024;
constexpr Nanos kTimeForPySpy = 3 * kSecond;

// Its mount and its name say most.
std::string short_path(const std::string& path) {
  constexpr std::size_t kHalf = sizeof(ringside_reading::name) / 2 - 2;
  return path.size() < sizeof(ringside_reading::name)
             ? path
             : path.substr(0, kHalf) + "..." + path.substr(path.size() - kHalf);
}

std::string awaited_file(const std::string& thread, pid_t pid) {
  constexpr std::array<long, 10> kOnFiles{SYS_read,   SYS_write,  SYS_pread64, SYS_pwrite64,  SYS_readv,
                                          SYS_writev, SYS_preadv, SYS_fsync,   SYS_fdatasync, SYS_flock};
  const std::string text = kernel_text(thread + "/syscall");
  std::string_view fields = text;
  const std::optional<std::uint64_t> call = leading_number(take_until(" ", fields));
  if (!call || std::ranges::count(kOnFiles, static_cast<long>(*call)) == 0) return "";
  const std::string path = link_target(
      fmt::format("{}/fd/{}", proc_folder(pid), std::strtoul(std::string(fields).c_str(), nullptr, 16)));
  return path.starts_with('/') ? short_path(path) : "";
}

// It makes the collectives of the backward pass, while the main thread waits.
bool is_autograd(std::string_view thread_name) { return thread_name.starts_with("pt_autograd"); }

// Threads that are alike count as one kind. The main thread comes first, then those that are blocked, and
// autograd's.
void add_threads(pid_t pid, Nanos now, std::vector<Reading>& readings) {
  std::map<std::pair<int, std::string>, std::uint64_t> kinds;
  std::map<int, std::string> files;
  std::vector<pid_t> threads = pids_in(proc_folder(pid) + "/task");
  threads.resize(std::min(threads.size(), kMostThreadsRead));
  for (const pid_t thread : threads) {
    const std::string folder = fmt::format("{}/task/{}", proc_folder(pid), thread);
    const std::optional<ProcStat> stat = read_proc_stat(folder);
    if (!stat) continue;
    const std::string wait = kernel_text(folder + "/wchan");
    const int order = thread == pid ? 0 : stat->state == 'D' ? 1 : is_autograd(stat->name) ? 2 : 3;
    const std::string_view name =
        std::string_view(stat->name).substr(0, stat->name.find_last_not_of("0123456789 ") + 1);
    ++kinds[{order, fmt::format("{} {} {}", stat->state, wait == "0" ? "" : wait,
                                thread == pid ? stat->name : name)}];
    if (std::string file = order < 3 ? awaited_file(folder, pid) : ""; !file.empty())
      files.emplace(order, std::move(file));
  }
  if (kinds.empty() || kinds.begin()->first.first != 0) return;
  for (std::uint32_t place = 0; const auto& [kind, count] : kinds)
    if (place < kMostKindsOfThread)
      readings.push_back({Measure::kThreads, kind.second, now, now, count, place++});
  if (!files.empty()) readings.push_back({Measure::kAwaitedFile, files.rbegin()->second, now, now});
}

// The offset of each file that it has open for writing, but for logs.
std::map<std::string, std::uint64_t> write_offsets_of(pid_t pid) {
  std::map<std::string, std::uint64_t> offsets;
  for (const int descriptor : pids_in(proc_folder(pid) + "/fd")) {
    const std::string path = link_target(fmt::format("{}/fd/{}", proc_folder(pid), descriptor));
    if (descriptor <= STDERR_FILENO || !path.starts_with('/') || path.starts_with("/dev/nvidia")) continue;
    const std::string info = kernel_text(fmt::format("{}/fdinfo/{}", proc_folder(pid), descriptor));
    const unsigned long flags = std::strtoul(std::string(value_after("flags", info)).c_str(), nullptr, 8);
    if ((flags & O_ACCMODE) != O_RDONLY && (flags & O_APPEND) == 0)
      offsets[path] = leading_number(value_after("pos", info)).value_or(0);
  }
  return offsets;
}

// The one that grows fastest, if that is as fast as a checkpoint does on slow storage.
void add_written_file(pid_t pid, Nanos now, std::vector<Reading>& readings) {
  constexpr Nanos kWatchedFor = 250 * kMillisecond;
  constexpr std::uint64_t kLeastPerSecond = 1 << 20;
  const std::map<std::string, std::uint64_t> before = write_offsets_of(pid);
  if (std::ranges::all_of(before, [](const auto& file) { return file.second == 0; })) return;
  std::this_thread::sleep_for(std::chrono::nanoseconds(kWatchedFor));
  Reading fastest{Measure::kWrittenFile, "", now, now};
  for (const auto& [path, offset] : write_offsets_of(pid)) {
    const std::uint64_t grown = offset - (before.contains(path) ? std::min(before.at(path), offset) : 0);
    if (grown * (kSecond / kWatchedFor) > fastest.amount)
      std::tie(fastest.name, fastest.amount) = std::pair(short_path(path), grown * (kSecond / kWatchedFor));
  }
  if (fastest.amount >= kLeastPerSecond) readings.push_back(std::move(fastest));
}

void add_frames(const nlohmann::json& thread, std::uint64_t whose, Nanos now,
                std::vector<Reading>& readings) {
  for (std::uint32_t depth = 0; const nlohmann::json& frame : thread.at("frames")) {
    if (depth == (whose == kOfMainThread ? kMostFrames : kMostFramesOfOthers)) return;
    const auto file = frame.at("filename").get<std::string>();
    const std::string text = fmt::format("{:.34} ({:.26}:{})", frame.at("name").get<std::string>(),
                                         file.substr(file.rfind('/') + 1), frame.at("line").get<int>());
    readings.push_back({Measure::kFrame, text, now, now, whose, depth++});
  }
}

void add_python_frames(pid_t pid, Nanos now, std::vector<Reading>& readings) {
  const nlohmann::json threads = nlohmann::json::parse(output_of(
      {"py-spy", "dump", "--nonblocking", "--json", "--pid", std::to_string(pid)}, kTimeForPySpy, 4 << 20));
  if (threads.empty()) return;
  // It cannot always tell the threads' ids in a container, but lists the oldest last.
  auto main = std::find_if(threads.begin(), threads.end(), [pid](const nlohmann::json& thread) {
    return thread.at("thread_name") == "MainThread" || thread.at("os_thread_id") == pid;
  });
  if (main == threads.end()) --main;
  add_frames(*main, kOfMainThread, now, readings);
  const auto autograd = std::find_if(threads.begin(), threads.end(), [pid](const nlohmann::json& thread) {
    const std::string folder = fmt::format("{}/task/{}", proc_folder(pid), thread.at("os_thread_id").dump());
    return !thread.at("frames").empty() && is_autograd(kernel_text(folder + "/comm"));
  });
  if (autograd != threads.end()) add_frames(*autograd, kOfAutograd, now, readings);
  for (const nlohmann::json& thread : threads)
    if (&thread != &*main && thread.at("owns_gil") == true)
      return add_frames(thread, kOfGilHolder, now, readings);
}

Stack read_stack(pid_t pid) {
  Stack stack;
  const Nanos now = unix_now();
  add_threads(pid, now, stack.readings);
  // A stack that changes while it is read can be torn.
  for (int attempts = has_loaded_any_of({"python"}, pid) ? 3 : 0; attempts > 0 && unix_now() - now < kSecond;
       --attempts)
    try {
      std::vector<Reading> frames;
      add_python_frames(pid, now, frames);
      stack.readings.insert(stack.readings.end(), frames.begin(), frames.end());
      stack.limit.clear();
      break;
    } catch (const std::exception& error) {
      stack.limit =
          std::string("a Python stack needs py-spy on the PATH, with the right to read the process: ") +
          error.what();
    }
  add_written_file(pid, now, stack.readings);
  return stack;
}

class Stacks final : public Probe {
 public:
  void read(Round& round) override {
    std::vector<pid_t> pids;
    std::vector<analysis::ProcessId> ids;
    const std::set<analysis::ProcessId> taken = std::exchange(taken_, {});
    for (const Subject& subject : round.subjects) {
      if (!subject.wants_stack) continue;
      taken_.insert(subject.id);
      if (taken.contains(subject.id)) continue;
      pids.push_back(subject.pid);
      ids.push_back(subject.id);
    }
    for (std::size_t index = 0; Stack & stack : read_stacks(pids)) {
      for (Reading& reading : stack.readings) round.readings.emplace_back(ids[index], std::move(reading));
      limit_ = stack.limit;
      ++index;
    }
  }

  std::string limit() const override { return limit_; }

 private:
  std::set<analysis::ProcessId> taken_;  // in this standstill
  std::string limit_;
};

}  // namespace

std::vector<Stack> read_stacks(const std::vector<pid_t>& pids) {
  std::vector<std::future<Stack>> reads;
  reads.reserve(pids.size());
  for (const pid_t pid : pids) reads.push_back(std::async(std::launch::async, read_stack, pid));
  std::vector<Stack> stacks;
  stacks.reserve(pids.size());
  for (std::future<Stack>& read : reads) stacks.push_back(read.get());
  return stacks;
}

std::unique_ptr<Probe> make_stack_probe(const ProbeOptions& /*options*/) {
  return std::make_unique<Stacks>();
}

}  // namespace ringside::cli
