#pragma once

#include <algorithm>
#include <vector>

#include "common/base/clock.h"

namespace ringside::analysis {

struct Period {
  Nanos start, end;

  Nanos length() const { return end - start; }
  bool contains(Nanos time) const { return start <= time && time <= end; }
};
constexpr Period kAlways{-kForever, kForever};

inline Period widened(Period period, Nanos margin) { return {period.start - margin, period.end + margin}; }
// Not positive if they have none.
inline Nanos overlap_of(Period one, Period other) {
  return std::min(one.end, other.end) - std::max(one.start, other.start);
}

// Sorts them, and joins those that overlap.
std::vector<Period> united(std::vector<Period> periods);
// For the rest, they must be united.
double time_within(const std::vector<Period>& periods, Period bounds);
// Whether one of them has all of it.
bool holds(const std::vector<Period>& periods, Period whole);
std::vector<Period> common_to(const std::vector<Period>& periods, const std::vector<Period>& others);
std::vector<Period> without(const std::vector<Period>& periods, const std::vector<Period>& gaps);

}  // namespace ringside::analysis
