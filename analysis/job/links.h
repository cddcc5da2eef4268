// Pairs each message's two ends, to tell its time on the wire from time spent waiting for a late rank.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

void add_links(const Comm& comm, std::vector<Link>& links);

}  // namespace ringside::analysis
