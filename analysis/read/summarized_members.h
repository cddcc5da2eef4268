#pragma once

#include "analysis/read/capture.h"
#include "analysis/read/snapshot.h"

namespace ringside::analysis {

// Makes the members of one process from its summaries. Their names are those of the capture.
void fill_from_summaries(Capture& capture, const Snapshot& snapshot);

// A node's ranks show its arrivals only at times that all of them have. Outside those, an operation stays as
// a bare call.
void keep_to_common_times(const std::vector<Capture*>& summaries);

}  // namespace ringside::analysis
