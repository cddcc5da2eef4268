// The parts of observe(), each of which knows one kind of record.
#pragma once

#include "analysis/job/clocks.h"
#include "analysis/observe/observations.h"

namespace ringside::analysis {

// From whole records.
void add_kernels(Observations& seen, Index timeline);
void add_meetings(Observations& seen, const Clocks& clocks);
// From samples, for all timelines.
void add_sampled_kernels(Observations& seen);
// From the gaps between summaries.
void add_unrecorded_stops(Observations& seen);

}  // namespace ringside::analysis
