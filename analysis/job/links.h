// Pairs each message's two ends, to tell its time on the wire from time spent waiting for a late rank.
#pragma once

#include "analysis/job/job.h"
#include "analysis/job/replay_counts.h"

namespace ringside::analysis {

void add_links(const Comm& comm, const ReplayCounts& replays, std::vector<Link>& links);

}  // namespace ringside::analysis
