// A job by training step, for programs that count theirs.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StepRow {
  std::uint32_t step;
  std::size_t ranks;
  // Medians over those ranks. The second is the time in the operations that were called during the step.
  double duration, communication;
  std::optional<int> latest_rank{};  // the one that the others waited for longest, if they did
  double lateness = 0;
};
// In order of step.
std::vector<StepRow> step_rows(const Job& job);

}  // namespace ringside::analysis
