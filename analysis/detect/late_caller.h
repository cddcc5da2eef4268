// Without GPU timing, the network shows only that a node was late. But its ranks share a clock, and a GPU
// cannot begin what its host has not called.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// The nanoseconds for which the node's other ranks had made a call, this one had not, and none of its earlier
// work was known to be running.
double time_late_to_call(const Rank& rank);

// The one of a node's ranks whose late calls account for what the node cost, if there is one.
const Rank* late_caller_among(const std::vector<const Rank*>& ranks, double cost_ns);

}  // namespace ringside::analysis
