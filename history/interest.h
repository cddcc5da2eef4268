// Which blocks of time a verdict will ask for. All ranks see the same slow steps, so their hosts keep the
// same blocks without talking.
#pragma once

#include <map>

#include "history/thinning.h"

namespace ringside::history {

// The nanoseconds that a job lost in or beside each block that is unusual.
using Interest = std::map<Block, double>;

// By that process's digests. Its start and end count too.
void add_interest(const analysis::Snapshot& snapshot, Interest& interest);

}  // namespace ringside::history
