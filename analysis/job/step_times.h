// How long a job's steps take: those that the program counts, or else those of its pattern of operations.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StepTimes {
  const Rank* witness = nullptr;  // by whose clock they are
  std::vector<Period> steps;      // in order; none for samples
  bool are_counted = false;
};
StepTimes step_times(const Job& job);

}  // namespace ringside::analysis
