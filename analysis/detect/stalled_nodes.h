// Finds the node that holds up a collective which every rank has called.
#pragma once

#include <set>

#include "analysis/job/job.h"

namespace ringside::analysis {

// Places in the communicator's `nodes`. Empty if no send waits for a GPU.
std::set<std::size_t> stalled_nodes(const Comm& comm, const Op& collective);

}  // namespace ringside::analysis
