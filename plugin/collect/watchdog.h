// Notices an operation that has stopped moving, and says what it waits for.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>

#include "common/control/protocol.h"
#include "plugin/join/joiner.h"

namespace ringside {

class Watchdog {
 public:
  // A timeout of 0 turns it off.
  explicit Watchdog(Nanos timeout) : timeout_(timeout) {}

  // One line about a hang that has not been reported yet. While one goes on, only work that has moved
  // since its report can be another.
  std::optional<std::string> check(Joiner& joiner, Nanos now);
  // Whether check() is about to report one.
  bool is_about_to_report(const Joiner& joiner, Nanos now) const;

  // Once in each long standstill with nothing open: its calls in the communicators that are on one node.
  std::vector<control::CallCount> calls_if_idle(Joiner& joiner, Nanos now);
  // One line if it has long made fewer than that peer. The end of that is then awaited.
  std::optional<std::string> compare_calls(Joiner& joiner, std::span<const control::CallCount> of_peer,
                                           Nanos now);

  // A dump has just been written for a hang, so the end of what it shows waiting must be told too.
  void await_end_of_wait(const Joiner& joiner, Nanos now);
  void forget_wait() { awaited_.reset(); }
  bool wait_has_ended(Joiner& joiner) const;

 private:
  struct DumpedWait {
    CommId comm;
    Nanos dumped_at;
    bool is_call, is_absence = false;
  };

  Nanos period() const { return std::min(timeout_ / 8, kSecond); }
  // The moment from which the process has run for `time`. A job that is suspended does not hang.
  Nanos before(Nanos now, Nanos time) const;

  Nanos timeout_;
  Nanos last_call_ = 0, next_check_ = 0;
  Nanos next_idle_check_ = 0, told_idle_since_ = 0;
  Nanos reported_at_ = 0;  // of the hang that is going on
  std::deque<Span> standstills_;
  std::optional<DumpedWait> awaited_;
};

// Such as "rank 0 of communicator 0x00000000000000ab (tp)".
std::string describe_rank(int rank, const Communicator& comm);

}  // namespace ringside
