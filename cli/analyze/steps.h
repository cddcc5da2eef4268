// A job by training step, for programs that count theirs.
#pragma once

#include "cli/job/job.h"

namespace ringside::cli {

struct StepRow {
  std::uint32_t step;
  std::size_t ranks;
  // Medians over those ranks. The second is the time in the operations that were called during the step.
  double duration, communication;
  const Rank* latest = nullptr;  // the one that the others waited for longest, if they did
  double lateness = 0;
};
// In order of step.
std::vector<StepRow> step_rows(const Job& job);

}  // namespace ringside::cli
