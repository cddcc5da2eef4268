// One process's digests, held against its own usual pace. That needs no like rank, and no common clock.
#pragma once

#include <span>

#include "analysis/read/periods.h"
#include "common/model/digest.h"

namespace ringside::analysis {

using Digests = std::span<const ringside_digest>;

inline Period period_of(const ringside_digest& digest) { return {digest.start_unix_ns, end_time_of(digest)}; }
inline Period longest_period_of(const ringside_delays& delays) {
  return {delays.longest_end_unix_ns - longest_of(delays), delays.longest_end_unix_ns};
}
// Nanoseconds; 0 if it has none.
inline double step_time_in(const ringside_digest& digest) {
  return digest.steps > 0 ? static_cast<double>(digest.step_ns) / static_cast<double>(digest.steps) : 0;
}
Digests overlapping(Digests digests, Period period);
// The time in which a change of pace would have shown. There is none unless most of it was in steps.
std::vector<Period> time_digested(Digests digests);

// Nanoseconds, but for the steps.
struct Loss {
  void add(const Loss& more, double part = 1);
  // Whether it is large, and more than chance.
  bool is_episode() const;

  double time = 0, steps = 0;
  double nccl_time = 0;
  double lost = 0, own = 0, waited = 0;  // beyond the usual: in all, outside NCCL, and inside
  double planned = 0;                    // of what is lost in short delays
  double variance = 0;                   // of what is lost by chance
};

class Pace {
 public:
  enum class Of { kSteps, kShortDelays };

  Pace(Digests digests, Of of);

  // Those in which it was slower than it wanders by itself, in order.
  std::vector<Period> slow_periods() const;
  Loss loss_in(Period period) const;

 private:
  Digests digests_;
  Of of_;
  std::vector<Loss> losses_;  // by digest
};

}  // namespace ringside::analysis
