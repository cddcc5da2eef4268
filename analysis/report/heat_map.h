// Which ranks were late, and when.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct HeatMap {
  static constexpr std::size_t kColumns = 60;
  Nanos start = 0, length = 0;
  // For each rank with a file, the share of each column's time by which it was late.
  std::vector<std::pair<int, std::array<double, kColumns>>> rows;
};
HeatMap lateness_over_time(const Job& job);

}  // namespace ringside::analysis
