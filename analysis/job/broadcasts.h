// From NCCL 2.29 a Broadcast has no event but its call, and DDP makes one in each step. A rank that waits
// there for a late one would seem to be as late itself.
#pragma once

#include "analysis/job/lateness.h"

namespace ringside::analysis {

// Gives each the span that follows from its calls and from the collectives around it. `members` are all of a
// communicator's.
void infer_broadcasts(std::span<CommMember* const> members, ShapeSet& shapes);

// A wait in one sets back the rank's computing, and so its later arrivals. This takes that off them. Where
// the wait is not known, it drops those that it may have set back.
void discount_waits_in_broadcasts(const CommMember& member, std::vector<Lateness>& arrivals);

}  // namespace ringside::analysis
