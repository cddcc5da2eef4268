// A rank that spends less time in NCCL than its like has more work, unless the error of sampling accounts for
// that.
#pragma once

#include "analysis/observe/sampled_ranks.h"

namespace ringside::analysis {

// Shares of the run.
struct ExtraWork {
  double share = 0;   // 0 if it may be chance
  double margin = 0;  // that chance could hide
};

// By timeline.
std::vector<ExtraWork> extra_work_of(const std::vector<SampledRank>& ranks);

}  // namespace ringside::analysis
