// A rank that waits for a peer with no records seems to be in a long transfer. It may pass that wait on as
// work, and the job waits for that peer in any case. So it is late only by what goes beyond the wait.
#include "analysis/graph/parts.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

bool lacks_a_rank(const Kernel& kernel) {
  return kernel.member && kernel.member->communicator->lacks_a_rank();
}

// By kernel: how much longer its transfer was than those of its like.
std::vector<float> waits_for_missing_peers(const Graph& graph, const KernelGroups& calls) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  std::vector<float> waits(kernels.size());
  std::vector<double> transfers;
  for (Index call = 0; call < calls.size(); ++call) {
    transfers.clear();
    for (const Index index : calls[call]) transfers.push_back(kernels[index].transfer());
    const double usual = percentile(transfers, 50);
    for (const Index index : calls[call])
      if (lacks_a_rank(kernels[index]))
        waits[index] = static_cast<float>(std::max(kernels[index].transfer() - usual, 0.0));
  }
  return waits;
}

}  // namespace

void allow_for_missing_peers(Graph& graph, const KernelGroups& calls) {
  if (std::ranges::none_of(graph.seen.kernels, lacks_a_rank)) return;
  const std::vector<float> waits = waits_for_missing_peers(graph, calls);
  std::map<std::pair<Index, Index>, float> waited;  // by timeline and step
  const auto in_step_of = [&](Index index) -> float& {
    return waited[{graph.seen.kernels[index].timeline, graph.edges[index].step}];
  };
  for (Index index = 0; index < waits.size(); ++index)
    if (waits[index] > 0) in_step_of(index) += waits[index];
  for (Index index = 0; index < waits.size(); ++index) {
    Edge& edge = graph.edges[index];
    if (edge.excess() <= 0) continue;
    const float excused = std::min(static_cast<float>(edge.excess()), in_step_of(index));
    edge.usual += excused;
    in_step_of(index) -= excused;
  }
}

}  // namespace ringside::analysis
