// Notices an operation that has stopped moving, and says what it waits for.
#pragma once

#include <optional>
#include <string>

#include "plugin/join/joiner.h"

namespace ringside {

class Watchdog {
 public:
  // A timeout of 0 turns it off.
  explicit Watchdog(Nanos timeout) : timeout_(timeout) {}

  // One line about a hang that has not been reported yet. While one goes on, only work that has moved
  // since its report can be another.
  std::optional<std::string> check(Joiner& joiner, Nanos now);

 private:
  Nanos timeout_;
  Nanos next_check_ = 0;
  Nanos reported_at_ = 0;  // of the hang that is going on
};

// Such as "rank 0 of communicator 0x00000000000000ab (tp)".
std::string describe_rank(int rank, const Communicator& comm);

}  // namespace ringside
