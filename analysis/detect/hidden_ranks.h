// Without GPU timing, a rank's wait for another of its node cannot be seen.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

bool has_gpu_times(const CommMember& member);

// The rank itself, and then those for which it may wait unseen.
std::vector<const Rank*> hidden_with(const Rank& rank);

}  // namespace ringside::analysis
