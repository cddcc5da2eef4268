// How much each asker may ask, and how one that is turned away waits.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <mutex>
#include <stdexcept>

#include "common/base/clock.h"

namespace ringside::cli {

// The host is well, and will answer later.
struct Busy : std::runtime_error {
  Busy() : std::runtime_error("it is busy with other questions; try again in a moment") {}
};

// Lets one piece of work run at a time, and gives each asker a fifth of the time at most.
class Turns {
 public:
  static constexpr auto kTokenHolder = static_cast<uid_t>(-1);

  // Throws Busy, with nothing done, if that asker has had its share or has too many questions waiting.
  void take(uid_t asker, const std::function<void()>& work);

 private:
  struct Account {
    Nanos paid_until = 0;
    int waiting = 0;
  };

  std::mutex accounts_mutex_, turn_;
  std::map<uid_t, Account> accounts_;
};

// Asks again for as long as `ask` throws Busy, up to ten minutes. Calls `on_long_wait` after a few seconds.
void wait_for_turn(const std::function<void()>& ask, const std::function<void()>& on_long_wait);

}  // namespace ringside::cli
