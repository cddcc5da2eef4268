// What stays of a process's summaries when they must fit a disk or an answer. Hosts choose alike without
// talking, and what one keeps in less room, another keeps too. So a job's ranks have times in common.
#pragma once

#include "analysis/read/snapshot.h"
#include "common/model/summary.h"

namespace ringside::history {

// Time is kept or dropped in blocks, which are numbered from the start of Unix time.
constexpr Nanos kBlock = 2 * kSummaryPeriod;
using Block = std::int64_t;
constexpr Block block_of(Nanos unix_time) { return checked_time(unix_time) / kBlock; }
constexpr analysis::Period period_of(Block block) { return {block * kBlock, (block + 1) * kBlock}; }

// The stalest go first, which leaves blocks twice as far apart at twice the age.
double staleness(Block block, Block latest);

// Keeps to the period and to about `most` summaries. The last calls stay in any case, for a hang.
void thin_out(analysis::Snapshot& snapshot, analysis::Period period, std::size_t most);
// Keeps to about `most` digests, mostly of the period. The rest show the process's usual pace.
void thin_digests(std::vector<ringside_digest>& digests, analysis::Period period, std::size_t most);

}  // namespace ringside::history
