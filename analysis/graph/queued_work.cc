// The work before a queued kernel is hidden behind the previous one. This finds the most that it can be.
#include <unordered_map>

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
  std::set<Index> steps_with_calls;
  for (Index index = 0; index < graph.edges.size(); ++index) {
    const Edge& edge = graph.edges[index];
    const double launch = launch_time(graph, index);
    if (std::isfinite(launch)) steps_with_calls.insert(edge.step);
    if (edge.sight == Edge::Sight::kSeen && launch > 0 && edge.work > 2 * launch &&
        graph.seen.kernels[index].time_without_call(edge.work) < launch)
      ratios.push_back(static_cast<float>(edge.work / launch));
  }
  return ratios.size() < steps_with_calls.size() || ratios.empty() ? HUGE_VAL : percentile(ratios, 90);
}

double work_of_gpu(const Graph& graph, Index index) {
  const double work = graph.edges[index].work;
  return work - graph.seen.kernels[index].time_without_call(work);
}

// Two GPUs keep their ratio through a step, whether it comes from their speeds or from their batches.
double work_by_ratio(const Graph& graph, Index queued, Index seen) {
  const double work = work_of_gpu(graph, seen);
  for (Index back = 1; back <= kKernelsBack && !graph.seen.kernels[queued - back + 1].resumes &&
                       !graph.seen.kernels[seen - back + 1].resumes;
       ++back) {
    const Edge &own = graph.edges[queued - back], &other = graph.edges[seen - back];
    if (own.site == other.site && own.has_work() && work_of_gpu(graph, seen - back) > kTellingPart * work)
      return work * work_of_gpu(graph, queued - back) / work_of_gpu(graph, seen - back);
  }
  return 0;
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
  const auto seen =
      std::ranges::find(call, Edge::Sight::kSeen, [&](Index one) { return graph.edges[one].sight; });
  for (const Index index : call) {
    Edge& edge = graph.edges[index];
    if (edge.sight != Edge::Sight::kQueued) continue;
    const double likely = seen == call.end() ? 0 : work_by_ratio(graph, index, *seen);
    edge.work = static_cast<float>(std::max(std::min<double>(likely, edge.work), 0.0));
    edge.more_work = static_cast<float>(std::max(most, 0.0));
  }
}

// Nor was it longer than it was in many other steps.
void bound_by_other_steps(Graph& graph) {
  std::vector<std::vector<float>> by_site(graph.sites);
  for (const Edge& edge : graph.edges)
    if (const float most = edge.sight == Edge::Sight::kSeen ? edge.work : edge.more_work; most > 0)
      by_site[edge.site].push_back(most);
  for (std::vector<float>& bounds : by_site)
    if (!bounds.empty()) bounds = {percentile(bounds, 25)};
  for (Edge& edge : graph.edges)
    if (edge.more_work > 0) edge.more_work = std::min(edge.more_work, by_site[edge.site].front());
}

// A graph's replay has no calls to tell by, but it repeats what the job did before the capture.
void bound_by_eager_calls(Graph& graph) {
  std::unordered_map<std::uint64_t, float> most;  // by signature
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  for (Index index = 0; index < kernels.size(); ++index)
    if (const Edge& edge = graph.edges[index]; kernels[index].has_call && edge.sight == Edge::Sight::kQueued)
      most[kernels[index].signature] = std::max(most[kernels[index].signature], edge.work + edge.more_work);
  for (Index index = 0; index < kernels.size(); ++index)
    if (const auto eager = most.find(kernels[index].signature);
        !kernels[index].has_call && eager != most.end())
      graph.edges[index].more_work = std::min(graph.edges[index].more_work, eager->second);
}

// Work that counts from the end of a queued prefetch may be only the rest of a layer.
bool may_be_rest_of_layer(const Graph& graph, Index index) {
  return (graph.edges[index].after & end_of(1)) != 0 && graph.seen.kernels[index - 1].may_be_prefetch &&
         graph.edges[index - 1].sight == Edge::Sight::kQueued;
}

// A model's layers are alike. Where several are seen before prefetches of one size, a hidden one is taken to
// be as long as the shortest, of those that are seen whole if there are any.
void note_work_of_layers(Graph& graph) {
  struct Count {
    std::size_t seen = 0, in_part = 0;
  };
  std::unordered_map<std::uint64_t, std::map<Index, Count>> counts;  // by signature and site
  for (Index index = 0; index < graph.edges.size(); ++index) {
    const Edge& edge = graph.edges[index];
    if (!edge.is_compared() || !edge.is_called_ahead || !graph.seen.kernels[index].may_be_prefetch) continue;
    Count& count = counts[graph.seen.kernels[index].signature][edge.site];
    count = {count.seen + 1, count.in_part + may_be_rest_of_layer(graph, index)};
  }
  std::unordered_map<std::uint64_t, float> shortest;
  for (auto& [signature, sites] : counts) {
    std::erase_if(sites, [&](const auto& site) { return site.second.seen < graph.steps.size(); });
    const auto is_partial_and_work = [&](const auto& site) {
      return std::pair(2 * site.second.in_part > site.second.seen, graph.typical_work[site.first]);
    };
    if (sites.size() > 1)
      shortest[signature] = std::ranges::min(transformed(sites, is_partial_and_work)).second;
  }
  for (Index index = 0; index < graph.edges.size(); ++index)
    if (const auto layer = shortest.find(graph.seen.kernels[index].signature); layer != shortest.end())
      graph.edges[index].work_of_layer = layer->second;
}

}  // namespace

void bound_queued_work(Graph& graph, const KernelGroups& calls) {
  const double work_ratio = work_for_launch_time(graph);
  for (Index call = 0; call < calls.size(); ++call) bound_by_like_ranks(graph, calls[call], work_ratio);
  bound_by_other_steps(graph);
  bound_by_eager_calls(graph);
  note_work_of_layers(graph);
}

}  // namespace ringside::analysis
