#include "cli/fleet/turns.h"

#include <random>
#include <thread>

namespace ringside::cli {
namespace {

constexpr int kMostWaitingOfAsker = 3, kPartsOfTime = 5;
constexpr Nanos kLeastCharge = 10 * kMillisecond, kCredit = 20 * kSecond;
constexpr Nanos kFirstPause = 100 * kMillisecond, kLongestPause = 2 * kSecond;
constexpr Nanos kLongWait = 3 * kSecond, kLongestWaitForTurn = 600 * kSecond;

}  // namespace

void Turns::take(uid_t asker, const std::function<void()>& work) {
  {
    const std::lock_guard lock(accounts_mutex_);
    const Nanos now = monotonic_now();
    std::erase_if(accounts_, [now](const auto& entry) {
      return entry.second.waiting == 0 && entry.second.paid_until < now;
    });
    Account& account = accounts_[asker];
    if (account.waiting >= kMostWaitingOfAsker || account.paid_until > now + kCredit) throw Busy();
    ++account.waiting;
  }
  const std::lock_guard turn(turn_);
  const auto charge = [this, asker, began = monotonic_now()] {
    const std::lock_guard lock(accounts_mutex_);
    Account& account = accounts_[asker];
    --account.waiting;
    account.paid_until =
        std::max(account.paid_until, began) + kPartsOfTime * std::max(monotonic_now() - began, kLeastCharge);
  };
  try {
    work();
  } catch (const std::exception&) {
    charge();
    throw;
  }
  charge();
}

void wait_for_turn(const std::function<void()>& ask, const std::function<void()>& on_long_wait) {
  const Nanos began = monotonic_now();
  // Askers that were turned away together must not come back together.
  std::minstd_rand jitter(began);
  for (Nanos pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    try {
      return ask();
    } catch (const Busy&) {
      const Nanos waited = monotonic_now() - began;
      if (waited > kLongestWaitForTurn) throw;
      if (waited > kLongWait) on_long_wait();
    }
    std::this_thread::sleep_for(
        std::chrono::nanoseconds(std::uniform_int_distribution(pause / 4, pause)(jitter)));
  }
}

}  // namespace ringside::cli
