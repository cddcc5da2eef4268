// Finds a job's pipeline stages, from who sends to whom.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// For each stage, its rank in each replica. Empty unless sends and receives join all ranks into chains of one
// length. Stages are taken to be in the order of their ranks.
std::vector<std::vector<const Rank*>> pipeline_stages(const Job& job);

// A stage computes between what it receives and what it sends, so a receive after a lone send is all waiting.
// Of those with no known arrival.
double time_in_receives_after_sends(const Rank& rank, Period period);

}  // namespace ringside::analysis
