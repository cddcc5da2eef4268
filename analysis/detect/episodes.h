// Faults come and go. An episode is a stretch of a run in which one rank is late, or one link is slow.
#pragma once

#include "analysis/job/clocks.h"
#include "analysis/job/lateness.h"

namespace ringside::analysis {

// The stretch whose scores add up to the most, or all if none has a sum above 0.
template <typename T, typename Score>
std::span<const T> best_stretch(std::span<const T> all, Score score) {
  std::span<const T> best = all;
  double best_sum = 0, sum = 0;
  for (std::size_t first = 0, next = 0; next < all.size();) {
    sum += score(all[next++]);
    if (sum > best_sum) std::tie(best, best_sum) = std::pair(all.subspan(first, next - first), sum);
    if (sum <= 0) std::tie(first, sum) = std::pair(next, 0.0);
  }
  return best;
}

struct Episode {
  const CommMember* member = nullptr;
  Period period{};  // by that member's clock
  std::size_t operations = 0;
  double cost = 0;  // nanoseconds in all

  // Any run has a worst stretch, so one must be long and costly to count.
  bool may_count() const;
};

// Of one member's arrivals, in order of time. There must be one.
Episode densest_lateness(std::span<const Lateness> arrivals);

// An episode's time, by any rank's clock.
using PeriodFor = std::function<Period(const Rank&)>;
// Calls `judge` for the worst few that lie apart. A victim has one as well as its cause.
void for_each_distinct(std::vector<Episode> episodes, const Job& job,
                       const std::function<void(const PeriodFor&)>& judge);

}  // namespace ringside::analysis
