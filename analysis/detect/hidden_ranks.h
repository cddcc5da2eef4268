// Without GPU timing, a rank's wait for another of its node cannot be seen.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

bool has_gpu_times(const CommMember& member);

// The rank itself, and then those for which it may wait unseen.
std::vector<const Rank*> hidden_with(const Rank& rank);

// Makes them the finding's suspects, or only the one whose late calls account for its cost. True if one does.
bool narrow_down(Finding& finding, const std::vector<const Rank*>& hidden);

}  // namespace ringside::analysis
