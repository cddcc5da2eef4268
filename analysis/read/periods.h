#pragma once

#include <vector>

#include "common/base/clock.h"

namespace ringside::analysis {

struct Period {
  Nanos start, end;
};
// Sorts them, and joins those that overlap.
std::vector<Period> united(std::vector<Period> periods);
double time_within(const std::vector<Period>& periods, Period bounds);

}  // namespace ringside::analysis
