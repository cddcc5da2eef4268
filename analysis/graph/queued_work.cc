// The work before a queued kernel is hidden behind the previous one. This finds the most that it can be.
#include "analysis/graph/parts.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// In which the host launched the work before that kernel. Infinite if that does not show.
double launch_time(const Graph& graph, Index index) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  if (!kernels[index].has_call || graph.edges[index].after == 0) return HUGE_VAL;
  const Index first = index - (std::bit_width(graph.edges[index].after) + 1) / 2;
  return kernels[first].has_call ? static_cast<double>(kernels[index].call - kernels[first].call) : HUGE_VAL;
}

// A host that runs ahead launches work at some pace, so little lies between two calls that are close
// together. This is the most work that a nanosecond of launches usually gives.
double work_for_launch_time(const Graph& graph) {
  std::vector<float> ratios;
  for (Index index = 0; index < graph.edges.size(); ++index) {
    const Edge& edge = graph.edges[index];
    const double launch = launch_time(graph, index);
    if (edge.sight == Edge::Sight::kSeen && launch > 0 && edge.work > 2 * launch &&
        graph.seen.kernels[index].time_without_call(edge.work) < launch)
      ratios.push_back(static_cast<float>(edge.work / launch));
  }
  return ratios.size() < graph.steps.size() || ratios.empty() ? HUGE_VAL : percentile(ratios, 90);
}

// Like ranks do the same work, so one that is seen stands for those that were queued. Where all were, it took
// no longer than the shortest of their times.
void bound_by_like_ranks(Graph& graph, std::span<const Index> call, double work_ratio) {
  double most = HUGE_VAL;
  for (const Index index : call) {
    const Edge& edge = graph.edges[index];
    most = std::min<double>({most, edge.sight == Edge::Sight::kSeen ? 0 : edge.work,
                             work_ratio * std::max(launch_time(graph, index), 1.0)});
  }
  for (const Index index : call)
    if (Edge& edge = graph.edges[index]; edge.sight == Edge::Sight::kQueued)
      std::tie(edge.work, edge.more_work) = std::pair(0, static_cast<float>(std::max(most, 0.0)));
}

// Nor was it longer than it was in many other steps.
void bound_by_other_steps(Graph& graph) {
  std::vector<std::vector<float>> by_site(graph.sites);
  for (const Edge& edge : graph.edges)
    if (edge.more_work > 0) by_site[edge.site].push_back(edge.more_work);
  for (std::vector<float>& bounds : by_site)
    if (!bounds.empty()) bounds = {percentile(bounds, 25)};
  for (Edge& edge : graph.edges)
    if (edge.more_work > 0) edge.more_work = std::min(edge.more_work, by_site[edge.site].front());
}

}  // namespace

void bound_queued_work(Graph& graph, const KernelGroups& calls) {
  const double work_ratio = work_for_launch_time(graph);
  for (Index call = 0; call < calls.size(); ++call) bound_by_like_ranks(graph, calls[call], work_ratio);
  bound_by_other_steps(graph);
}

}  // namespace ringside::analysis
