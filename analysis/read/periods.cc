#include "analysis/read/periods.h"

#include <algorithm>

namespace ringside::analysis {

std::vector<Period> united(std::vector<Period> periods) {
  std::ranges::sort(periods, {}, &Period::start);
  std::vector<Period> result;
  for (const Period& period : periods) {
    if (result.empty() || period.start > result.back().end) result.push_back(period);
    result.back().end = std::max(result.back().end, period.end);
  }
  return result;
}

double time_within(const std::vector<Period>& periods, Period bounds) {
  double total = 0;
  for (auto period = std::ranges::upper_bound(periods, bounds.start, {}, &Period::end);
       period != periods.end() && period->start < bounds.end; ++period)
    total += static_cast<double>(
        std::max<Nanos>(std::min(period->end, bounds.end) - std::max(period->start, bounds.start), 0));
  return total;
}

}  // namespace ringside::analysis
