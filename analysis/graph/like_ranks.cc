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

// It was queued, or was called while the communicator's previous kernel ran.
bool had_call_in_time(const Graph& graph, Index index) {
  const Edge& edge = graph.edges[index];
  const Kernel& kernel = graph.seen.kernels[index];
  return edge.sight == Edge::Sight::kQueued ||
         (edge.sight == Edge::Sight::kUnseen && edge.queued_behind != 0 && !kernel.end_may_lag &&
          !kernel.follows_hole && kernel.call < graph.seen.kernels[index - edge.queued_behind].end);
}

// Where its like had the call in time, a rank is late for as long as it left its GPU without it, unless it
// was that late for the kernel before.
void compare_with_queued(Graph& graph, std::span<const Index> call) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  std::vector<float> waits;
  for (const Index index : call)
    if (had_call_in_time(graph, index))
      waits.push_back(kernels[index - graph.edges[index].queued_behind].wait);
  if (2 * waits.size() < call.size()) return;
  const float usual_wait = percentile(waits, 50);
  for (const Index index : call) {
    Edge& edge = graph.edges[index];
    if (edge.is_compared() || edge.sight != Edge::Sight::kSeen || edge.queued_behind == 0 ||
        !kernels[index].has_call)
      continue;
    const Kernel& before = kernels[index - edge.queued_behind];
    const double idle =
        std::min(time_without_call(graph, index), static_cast<double>(kernels[index].call - before.end));
    if (const double late = idle - std::max(usual_wait - before.wait, 0.0F); idle > 0 && late > idle / 2) {
      edge.late_call = static_cast<float>(late);
      edge.usual = edge.work - edge.late_call;
    }
  }
}

// Where the work of its like counts from a queued kernel, it may have begun earlier. So a rank has more only
// as far as they then waited for it.
void compare_with_partly_seen(Graph& graph, std::span<const Index> call) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  std::vector<float> works, waits;
  for (const Index index : call) {
    const Edge& edge = graph.edges[index];
    if (edge.sight != Edge::Sight::kSeen || is_work_seen(graph, index, edge.after)) continue;
    works.push_back(edge.work);
    waits.push_back(kernels[index].wait);
  }
  if (2 * works.size() < call.size()) return;
  const float least_work = percentile(works, 50), usual_wait = percentile(waits, 50);
  for (const Index index : call) {
    Edge& edge = graph.edges[index];
    const float late = std::min(edge.work - least_work, usual_wait - kernels[index].wait);
    if (edge.is_compared() || late <= 0 || !is_work_seen(graph, index, edge.after)) continue;
    edge.late_call = std::min(static_cast<float>(time_without_call(graph, index)), late);
    edge.usual = edge.work - late;
  }
}

// Ranks leave a collective together, even if its times are lost. So a host is late if it calls the next one
// while the others wait there.
void compare_after_hole(Graph& graph, Index meeting) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  const std::span<const Index> members = graph.seen.kernels_in(meeting);
  const auto shows_its_wait = [&](Index index) {
    const Kernel& kernel = kernels[index];
    return kernel.follows_own_collective && kernel.meeting == meeting && kernel.arrival_range == 0;
  };
  if (members.size() < 2 || !std::ranges::all_of(members, shows_its_wait)) return;
  const Peers waits(transformed(members, [&](Index index) -> double { return kernels[index].wait; }));
  for (const Index index : members) {
    const Kernel& kernel = kernels[index];
    Edge& edge = graph.edges[index];
    const double waited_for = std::min<double>(waits.typical_beside(kernel.wait) - kernel.wait, edge.work);
    if (const double late = kernel.time_without_call(waited_for); late > 0) {
      edge.late_call = static_cast<float>(late);
      edge.usual = edge.work - edge.late_call;
    }
  }
}

}  // namespace

void note_calls_ahead(Graph& graph, const KernelGroups& calls) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  const auto is_ahead = [&](Index index) {
    return !kernels[index].resumes &&
           (!kernels[index].has_call || kernels[index].call < kernels[index - 1].end);
  };
  for (Index call = 0; call < calls.size(); ++call)
    if (2 * std::ranges::count_if(calls[call], is_ahead) >= std::ssize(calls[call]))
      for (const Index index : calls[call]) graph.edges[index].is_called_ahead = !kernels[index].resumes;
}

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
    if (2 * std::ssize(comparable) > known) compare(graph, comparable);
  }
}

void compare_with_inferred_work(Graph& graph, const KernelGroups& calls) {
  if (graph.seen.nodes.size() < graph.seen.timelines.size()) return;
  for (Index call = 0; call < calls.size(); ++call) {
    std::vector<double> seen, all;
    for (const Index index : calls[call]) {
      const Edge& edge = graph.edges[index];
      if (edge.is_compared()) seen.push_back(edge.work);
      if (edge.is_compared() || (edge.sight == Edge::Sight::kQueued && edge.has_work()))
        all.push_back(edge.work);
    }
    if (seen.size() == all.size() || 2 * seen.size() <= all.size()) continue;
    const Peers of_seen(std::move(seen)), of_all(std::move(all));
    for (const Index index : calls[call])
      if (Edge& edge = graph.edges[index]; edge.is_compared())
        edge.usual += static_cast<float>(
            std::min(of_all.typical_beside(edge.work) - of_seen.typical_beside(edge.work), 0.0));
  }
}

void compare_hidden_work(Graph& graph, const KernelGroups& calls) {
  for (Index call = 0; call < calls.size(); ++call) {
    compare_with_queued(graph, calls[call]);
    compare_with_partly_seen(graph, calls[call]);
  }
  for (Index meeting = 0; meeting + 1 < graph.seen.meeting_starts.size(); ++meeting)
    compare_after_hole(graph, meeting);
}

}  // namespace ringside::analysis
