// Pairs each message's two ends, to tell its time on the wire from time spent waiting for a late rank.
#pragma once

#include "cli/job/job.h"

namespace ringside::cli {

// Uses up the steps of the communicator's seats.
void add_links(const Comm& comm, std::vector<Link>& links);

}  // namespace ringside::cli
