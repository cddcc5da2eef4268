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

bool holds(const std::vector<Period>& periods, Period whole) {
  const auto later = std::ranges::upper_bound(periods, whole.start, {}, &Period::start);
  return later != periods.begin() && whole.end <= std::prev(later)->end;
}

std::vector<Period> common_to(const std::vector<Period>& periods, const std::vector<Period>& others) {
  std::vector<Period> common;
  for (auto one = periods.begin(), other = others.begin(); one != periods.end() && other != others.end();) {
    if (const Period both{std::max(one->start, other->start), std::min(one->end, other->end)};
        both.start < both.end)
      common.push_back(both);
    ++(one->end < other->end ? one : other);
  }
  return common;
}

std::vector<Period> without(const std::vector<Period>& periods, const std::vector<Period>& gaps) {
  std::vector<Period> between{kAlways};
  for (const Period& gap : gaps) {
    between.back().end = gap.start;
    between.push_back({gap.end, kForever});
  }
  return common_to(periods, between);
}

}  // namespace ringside::analysis
