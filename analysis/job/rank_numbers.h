// Gives each rank its number in the job.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// The widest communicator numbers them. If it leaves some out, the launcher's numbers serve. With none of
// those, as under vLLM or Ray, they keep the order that they have in each communicator.
void number_ranks(Job& job);

}  // namespace ringside::analysis
