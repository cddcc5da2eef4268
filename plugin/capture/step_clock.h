// Spares the clock reads that would tell nothing new, as some of NCCL's callbacks follow another at once.
// That holds only while the transport is quick, so a thread first measures those gaps, and goes on checking
// some.
#pragma once

#include <algorithm>
#include <array>

#include "common/base/clock.h"
#include "plugin/base/relaxed.h"

namespace ringside {

// Only for a steady cycle counter. All zeroes is the starting state. One thread uses it, unless a handle is
// stale.
class StepClock {
 public:
  enum Gap {
    kBeforeStart,  // from the callback that makes room for a step
    kOfSend,       // that the transport takes at the first try
    kOfFlush,      // where none is needed
    kBeforeOpEnd,  // from its last step's end
    kGaps
  };
  static constexpr Nanos kLongestGap = kMicrosecond;

  // kLongestGap in ticks. Until it is known, no read is reused.
  void set_longest(Ticks longest) { longest_.set(longest); }

  [[gnu::always_inline]] Ticks read() {
    const Ticks now = read_cycle_counter();
    last_.set(now);
    return now;
  }
  Ticks last() const { return last_.get(); }
  // Whatever comes next may come after a wait.
  void forget() { last_.set(0); }
  void check_next(Gap gap) { trust_[gap].reuses_left.set(0); }

  // The last read if this kind of gap has been short, or else a new one. No read is reused twice.
  [[gnu::always_inline]] Ticks reuse_or_read(Gap gap) {
    const Ticks before = last_.get();
    Trust& trust = trust_[gap];
    const std::uint32_t left = trust.reuses_left.get();
    forget();
    if (before != 0 && left != 0) [[likely]] {
      trust.reuses_left.set(left - 1);
      return before;
    }
    const Ticks now = read_cycle_counter();
    if (before == 0) return now;
    const std::uint32_t in_a_row = now - before < longest_.get() ? trust.short_in_a_row.get() + 1 : 0;
    trust.short_in_a_row.set(std::min(in_a_row, kShortGapsToTrust));
    if (in_a_row >= kShortGapsToTrust) trust.reuses_left.set(kReusesPerCheck);
    return now;
  }

 private:
  static constexpr std::uint32_t kShortGapsToTrust = 256, kReusesPerCheck = 30;

  struct Trust {
    Relaxed<std::uint32_t> reuses_left, short_in_a_row;
  };

  Relaxed<Ticks> last_, longest_;
  std::array<Trust, kGaps> trust_;
};

}  // namespace ringside
