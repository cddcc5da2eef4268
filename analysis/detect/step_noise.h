// Where each rank's work differs from step to step, as with uneven batches, some rank or stage has more than
// the others by luck alone.
#pragma once

#include "analysis/detect/detectors.h"

namespace ringside::analysis {

// Standard deviations of the typical rank's time outside NCCL.
struct StepNoise {
  double share_of_step = 0;
  double over_run = 0;  // nanoseconds, of its sum
};
StepNoise noise_in_own_time(const Job& job, const Timing& timing);

}  // namespace ringside::analysis
