// Bounds on what a file or a map may say, so that no sum or difference of a few values overflows.
#pragma once

#include <algorithm>
#include <concepts>
#include <utility>

#include "common/base/clock.h"

namespace ringside {

constexpr int kMaxRanks = 1 << 20;
// -1, for not known, if it is out of range.
constexpr int checked_rank(std::int64_t number) {
  return number >= 0 && number <= kMaxRanks ? static_cast<int>(number) : -1;
}

constexpr Nanos kLongestDuration = Nanos{1} << 55;
constexpr Nanos checked_duration(std::integral auto span) {
  if (std::cmp_less(span, 0)) return 0;
  return std::cmp_less(span, kLongestDuration) ? static_cast<Nanos>(span) : kLongestDuration;
}

constexpr Nanos time_after(Nanos base, Nanos span) {
  return std::clamp<Nanos>(std::clamp<Nanos>(base, 0, kForever) + span, 0, kForever / 4 * 3);
}
constexpr Nanos checked_time(Nanos unix_time) { return time_after(unix_time, 0); }

}  // namespace ringside
