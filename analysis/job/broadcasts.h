// From NCCL 2.29 a Broadcast has no event but its call, and DDP makes one in each step. A rank that waits
// there for a late one would seem to be as late itself.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// Gives each the span that follows from its calls and from the collectives around it. `members` are all of a
// communicator's.
void infer_broadcasts(std::span<CommMember* const> members, ShapeSet& shapes);

}  // namespace ringside::analysis
