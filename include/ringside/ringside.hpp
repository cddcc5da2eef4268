// Scopes over the C API. Nothing here throws for a failed call: ask the object for its status.
#ifndef RINGSIDE_RINGSIDE_HPP
#define RINGSIDE_RINGSIDE_HPP

#include <ringside/ringside.h>

#include <array>
#include <chrono>
#include <string>

namespace ringside {

// Traces from construction until stop() or destruction.
class Trace {
 public:
  explicit Trace(const char* path = nullptr, const char* events = nullptr)
      : Trace(ringside_trace_options{sizeof(ringside_trace_options), path, 0, events, 0}) {}
  explicit Trace(const ringside_trace_options& options)
      : status_(ringside_trace_start(&options)), running_(status_ == 0) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { stop(); }

  // A timeout of zero means the default.
  int stop(std::chrono::milliseconds timeout = {}) noexcept {
    if (!running_) return status_;
    running_ = false;
    const ringside_stop_options options{sizeof options, static_cast<uint64_t>(timeout.count()), path_.data(),
                                        path_.size()};
    return status_ = ringside_trace_stop(&options);
  }

  // The result of the start, and later of the stop.
  int status() const noexcept { return status_; }
  // Empty until the trace has stopped.
  std::string path() const { return path_.data(); }

 private:
  int status_;
  bool running_;
  std::array<char, 4096> path_{};
};

namespace detail {

template <int (*End)()>
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  int status() const noexcept { return status_; }

 protected:
  explicit Scope(int status) noexcept : status_(status) {}
  ~Scope() {
    if (status_ == 0) End();
  }

 private:
  int status_;
};

}  // namespace detail

class Range : public detail::Scope<ringside_range_pop> {
 public:
  explicit Range(const char* name) noexcept : Scope(ringside_range_push(name)) {}
};

class LeaveOut : public detail::Scope<ringside_leave_out_end> {
 public:
  LeaveOut() noexcept : Scope(ringside_leave_out_begin()) {}
};

}  // namespace ringside

#endif
