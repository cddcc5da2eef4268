// Compares each rank's work before a call with that of the like ranks before the same call.
#include "analysis/graph/parts.h"
#include "analysis/observe/lateness.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

double time_without_call(const Graph& graph, Index index) {
  return graph.seen.kernels[index].time_without_call(graph.edges[index].work);
}

// If the kernel before it lasted as long as it may have.
double least_work(const Graph& graph, Index index) {
  const Edge& edge = graph.edges[index];
  return edge.work - ((edge.after & end_of(1)) != 0
                          ? std::min(graph.seen.kernels[index - 1].end_range, std::max(edge.work, 0.0F))
                          : 0);
}

// A node's ranks wait for each other, so the one with the most speaks for it, and they cannot vouch for each
// other.
class NodeValues {
 public:
  NodeValues(const Graph& graph, std::span<const std::pair<Index, Index>> by_node,
             double (*value_of)(const Graph&, Index)) {
    for (Index last = kNoIndex; const auto& [node, index] : by_node) {
      if (std::exchange(last, node) != node) values_.push_back(-HUGE_VAL);
      values_.back() = std::max(values_.back(), value_of(graph, index));
    }
    peers_.emplace(values_);
  }

  double typical_beside(std::size_t place) const { return peers_->typical_beside(values_[place]); }
  double excess_of(std::size_t place) const { return values_[place] - typical_beside(place); }

 private:
  std::vector<double> values_;
  std::optional<Peers> peers_;
};

// The kernels of one call, each after its node's number.
void compare(Graph& graph, std::span<const std::pair<Index, Index>> by_node) {
  if (by_node.front().first == by_node.back().first) {
    for (const auto& [node, index] : by_node) {
      if (graph.seen.nodes.size() != 2 || graph.seen.nodes[node].size() == 1) return;
      Edge& edge = graph.edges[index];
      edge.late_call = std::min(graph.seen.kernels[index].late_call, edge.work);
      edge.usual = edge.work - edge.late_call;
    }
    return;
  }
  const NodeValues works(graph, by_node,
                         [](const Graph&own, Index index) -> double { return own.edges[index].work; }),
      least_works(graph, by_node, least_work), without_calls(graph, by_node, time_without_call);
  std::size_t place = 0;
  for (Index last = by_node.front().first; const auto& [node, index] : by_node) {
    place += std::exchange(last, node) != node;
    Edge& edge = graph.edges[index];
    // What counts is what holds wherever in their ranges the kernels before ended.
    const double most = edge.work - works.typical_beside(place),
                 least = least_work(graph, index) - least_works.typical_beside(place);
    edge.usual = edge.work - static_cast<float>(std::clamp(least, std::min(most, 0.0), std::max(most, 0.0)));
    edge.late_call = static_cast<float>(without_calls.excess_of(place));
  }
}

// Where its like were queued, a rank is late for as long as it left its GPU without the call, unless it was
// that late for the kernel before.
void compare_with_queued(Graph& graph, std::span<const Index> call) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  std::vector<float> waits;
  for (const Index index : call)
    if (const Edge& edge = graph.edges[index]; edge.sight == Edge::Sight::kQueued)
      waits.push_back(kernels[index - edge.queued_behind].wait);
  if (2 * waits.size() < call.size()) return;
  const float usual_wait = percentile(waits, 50);
  for (const Index index : call) {
    Edge& edge = graph.edges[index];
    if (edge.sight != Edge::Sight::kSeen || edge.queued_behind == 0 || !kernels[index].has_call) continue;
    const Kernel& before = kernels[index - edge.queued_behind];
    const double idle =
        std::min(time_without_call(graph, index), static_cast<double>(kernels[index].call - before.end));
    if (const double late = idle - std::max(usual_wait - before.wait, 0.0F); idle > 0 && late > idle / 2) {
      edge.late_call = static_cast<float>(late);
      edge.usual = edge.work - edge.late_call;
    }
  }
}

// Like ranks do the same work, so one that is seen stands for those that were queued. Where all were, it took
// no longer than the shortest of their times.
void bound_queued_work(Graph& graph, std::span<const Index> call) {
  float most = HUGE_VALF;
  for (const Index index : call)
    most = std::min(most, graph.edges[index].sight == Edge::Sight::kSeen ? 0 : graph.edges[index].work);
  for (const Index index : call)
    if (Edge& edge = graph.edges[index]; edge.sight == Edge::Sight::kQueued)
      std::tie(edge.work, edge.more_work) = std::pair(0, std::max(most, 0.0F));
}

}  // namespace

void compare_work(Graph& graph, const KernelGroups& calls) {
  std::vector<std::pair<Index, Index>> comparable;
  for (Index call = 0; call < calls.size(); ++call) {
    comparable.clear();
    for (const Index index : calls[call])
      if (is_work_seen(graph, index, graph.edges[index].after))
        comparable.emplace_back(graph.seen.timelines[graph.seen.kernels[index].timeline].node, index);
    std::ranges::sort(comparable);
    // If most were queued, those that were not are the slow ones.
    const auto known = std::ranges::count_if(
        calls[call], [&](Index index) { return graph.edges[index].sight != Edge::Sight::kUnseen; });
    if (2 * std::ssize(comparable) > known) {
      compare(graph, comparable);
    } else {
      compare_with_queued(graph, calls[call]);
    }
    bound_queued_work(graph, calls[call]);
  }
  // Nor was it longer than it was in many other steps.
  std::vector<std::vector<float>> by_site(graph.sites);
  for (const Edge& edge : graph.edges)
    if (edge.more_work > 0) by_site[edge.site].push_back(edge.more_work);
  for (std::vector<float>& bounds : by_site)
    if (!bounds.empty()) bounds = {percentile(bounds, 25)};
  for (Edge& edge : graph.edges)
    if (edge.more_work > 0) edge.more_work = std::min(edge.more_work, by_site[edge.site].front());
}

}  // namespace ringside::analysis
