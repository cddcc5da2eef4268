// Finds a job's pipeline stages, from who sends to whom.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// For each stage, its rank in each replica. Empty unless sends and receives join all ranks into chains of one
// length. Stages are taken to be in the order of their ranks.
std::vector<std::vector<const Rank*>> pipeline_stages(const Job& job);

}  // namespace ringside::analysis
