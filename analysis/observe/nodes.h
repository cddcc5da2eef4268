// Without GPU stamps, a rank's wait for another of its NVLink node cannot be seen. But the node's ranks share
// a clock, and a GPU cannot begin what its host has not called.
#pragma once

#include "analysis/observe/observations.h"

namespace ringside::analysis {

bool has_gpu_times(const CommMember& member);
// Whether NCCL gave any stamps, believed or not.
bool had_gpu_timing(const Rank& rank);
bool has_communicator_within_node(const Rank& rank);

// The rank itself, and then those for which it may wait unseen.
std::vector<const Rank*> hidden_with(const Rank& rank);

// Sets the kernels' `behind_siblings` and `awaited_by_node`.
void note_waits_for_siblings(Observations& seen);
// Sets their `late_call`.
void note_late_calls(Observations& seen);

// The one of a node's timelines whose late calls account for most of that delay, if there is one.
std::optional<Index> late_caller_in(const Observations& seen, Index node, double delay_ns);

}  // namespace ringside::analysis
