// Gives a resource's edges the times of its like.
#pragma once

#include "analysis/replay/replay.h"

namespace ringside::analysis {

// Calls visit(kernel's index, edge) for each of the timeline's kernels in that stretch.
template <typename Visit>
void for_each_edge(const Graph& graph, Index timeline, Stretch stretch, Visit visit) {
  for (Index index = graph.seen.timelines[timeline].first; index < graph.seen.timelines[timeline].last;
       ++index)
    if (stretch.contains(graph.edges[index].step)) visit(index, graph.edges[index]);
}

// Takes off each edge's `excess`, where that is not NaN. A GPU is slow by the same factor elsewhere, where
// its work or that of its like is hidden behind a kernel. A host is not.
void mend_work(const Graph& graph, Index timeline, Stretch stretch,
               const std::function<double(Index)>& excess, Mend& mend);

// A mended rank still varies as its like do. So each step's saving moves towards the rank's mean share of its
// work, by at most that many nanoseconds.
void leave_spread(const Graph& graph, double spread, Mend& mend);

// How long a late host needs for each step. One that runs ahead shows all of that only after it has waited
// for its GPU.
double host_time_in_step(const Graph& graph, Index timeline, Stretch stretch);

// For how long, in all, a host was late with the calls that follow a collective, once that had ended.
double late_calls_after_collectives(const Graph& graph, Index timeline, Stretch stretch);

// Those of the receiver that the link's messages are for.
std::vector<Index> kernels_over(const Graph& graph, const Link& link, Stretch stretch);

// In nanoseconds.
struct TransferTime {
  double to_save, busy = to_save;  // for which the link carried their data
};
// Shortens the transfers of those kernels, and of all that end with them.
void mend_transfers(const Graph& graph, std::span<const Index> kernels, TransferTime time, Mend& mend);

// The work that the mends take off each kernel.
std::vector<float> work_saved(const Graph& graph, std::span<const Mend* const> mends);

}  // namespace ringside::analysis
