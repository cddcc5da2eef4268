#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace ringside {

[[noreturn]] inline void throw_error(int error_number, const std::string& what) {
  throw std::system_error(error_number, std::generic_category(), what);
}

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { close(); }

  // Close-on-exec, and never 0 to 2: a job that has closed its stdout must not print into our files.
  // On failure the result is not valid, and errno says why.
  static Descriptor open(const std::string& path, int flags, mode_t mode = 0) {
    return adopt(::open(path.c_str(), flags | O_CLOEXEC, mode));
  }
  static Descriptor adopt(int fd) {
    Descriptor opened(fd);
    if (!opened.valid() || opened.fd_ > STDERR_FILENO) return opened;
    return opened.duplicate();
  }
  Descriptor duplicate() const { return Descriptor(fcntl(fd_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  // Leads to the very file that was opened, whatever has happened to its name since.
  std::string proc_path() const { return "/proc/thread-self/fd/" + std::to_string(fd_); }
  // Network file systems report write errors as late as this.
  int close() { return valid() ? ::close(std::exchange(fd_, -1)) : 0; }

 private:
  int fd_ = -1;
};

}  // namespace ringside
