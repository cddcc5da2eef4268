#include <numeric>

#include "analysis/graph/parts.h"

namespace ringside::analysis {
namespace {

// Follows each timeline until it needs a kernel's end, and then those that this waits for. Records that are
// paired wrongly can wait in a circle, and then the meeting goes ahead without the rank that closes it.
class Ordering {
 public:
  explicit Ordering(Graph& graph)
      : graph_(graph),
        seen_(graph.seen),
        arrived_in_(seen_.meeting_starts.size() - 1),
        is_followed_(seen_.timelines.size()) {
    for (const Timeline& timeline : seen_.timelines) next_.push_back(timeline.first);
  }

  void add_all() {
    // A first kernel gains as much as the latest meeting has, so it must not come after those of the whole
    // run.
    for (const Timeline& timeline : seen_.timelines)
      if (timeline.first < timeline.last && !graph_.steps.empty() &&
          seen_.kernels[timeline.first].arrival <= graph_.steps.front().period.end)
        follow(timeline.first);
    for (Index kernel = 0; kernel < seen_.kernels.size(); ++kernel) {
      follow(kernel);
      for (Index awaited = awaited_by(kernel); awaited != kNoIndex; awaited = awaited_by(kernel))
        follow(awaited);
    }
  }

 private:
  bool is_to_follow(Index kernel) const {
    const Index timeline = seen_.kernels[kernel].timeline;
    return next_[timeline] <= kernel && !is_followed_[timeline];
  }

  // A kernel that has yet to arrive before this one can end, if there is one.
  Index awaited_by(Index kernel) {
    const Index meeting = seen_.kernels[kernel].meeting;
    if (meeting == kNoIndex) return kNoIndex;
    const std::span<const Index> members = seen_.kernels_in(meeting);
    for (Index& count = arrived_in_[meeting]; count < members.size();) {
      if (is_to_follow(members[count])) return members[count];
      if (++count == members.size()) graph_.order.push_back({meeting, true});
    }
    return kNoIndex;
  }

  Index awaited_before(Index kernel) {
    const Edge& edge = graph_.edges[kernel];
    const Events events = edge.after | (edge.queued_behind == 0 ? 0 : end_of(edge.queued_behind));
    for (Index back = 1; 2 * back - 1 <= std::bit_width(events); ++back)
      if ((events & end_of(back)) != 0)
        if (const Index awaited = awaited_by(kernel - back); awaited != kNoIndex) return awaited;
    if (edge.after_sibling == kNoIndex) return kNoIndex;
    return is_to_follow(edge.after_sibling) ? edge.after_sibling : awaited_by(edge.after_sibling);
  }

  void follow(Index kernel) {
    for (wanted_ = {kernel}; !wanted_.empty();) {
      const Index timeline = seen_.kernels[wanted_.back()].timeline;
      Index& next = next_[timeline];
      is_followed_[timeline] = next <= wanted_.back();
      if (!is_followed_[timeline]) {
        wanted_.pop_back();
      } else if (const Index awaited = awaited_before(next); awaited != kNoIndex) {
        wanted_.push_back(awaited);
      } else {
        graph_.order.push_back({next++, false});
      }
    }
  }

  Graph& graph_;
  const Observations& seen_;
  std::vector<Index> next_, arrived_in_, wanted_;
  std::vector<bool> is_followed_;
};

void allow_for_slow_gpus(Graph& graph, const KernelGroups& calls) {
  std::set<Index> sites;
  for (const OverlappedWork& one : overlapped_work_by_factor(graph))
    sites.insert(graph.edges[one.kernel].site);
  if (sites.empty()) return;
  add_work(graph, sites);
  compare_work(graph, calls);
  // No earlier event is steady where the GPUs waited for that kernel in the middle of their work.
  for (const OverlappedWork& one : overlapped_work_by_factor(graph))
    graph.edges[one.kernel].usual += one.work;
}

}  // namespace

KernelGroups::KernelGroups(const std::vector<Index>& group_of_kernel, Index groups)
    : starts_(groups + 2), kernels_(group_of_kernel.size()) {
  for (const Index group : group_of_kernel) ++starts_[group + 2];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (Index kernel = 0; kernel < group_of_kernel.size(); ++kernel)
    kernels_[starts_[group_of_kernel[kernel] + 1]++] = kernel;
  starts_.pop_back();
}

double Graph::time_in(Stretch stretch) const {
  return std::transform_reduce(steps.begin() + stretch.first, steps.begin() + stretch.last, 0.0, std::plus(),
                               std::mem_fn(&Step::length));
}

double Graph::time_in(std::span<const Index> some_steps) const {
  return std::transform_reduce(some_steps.begin(), some_steps.end(), 0.0, std::plus(),
                               [this](Index step) { return steps[step].length(); });
}

Stretch Graph::steps_in(Period period) const {
  const auto first =
      std::ranges::upper_bound(steps, period.start, {}, [](const Step& one) { return one.period.end; });
  const auto last = std::ranges::lower_bound(first, steps.end(), period.end, {},
                                             [](const Step& one) { return one.period.start; });
  return {static_cast<Index>(first - steps.begin()), static_cast<Index>(last - steps.begin())};
}

double Graph::time_in_nccl(const Step& step) const {
  std::vector<Period> periods;
  for (Index index = step.from + 1; index <= step.to; ++index)
    periods.push_back({seen.kernels[index].arrival, seen.kernels[index].end});
  return time_within(united(std::move(periods)), step.period);
}

Graph graph_of(const Observations& seen) {
  Graph graph{.seen = seen, .edges = std::vector<Edge>(seen.kernels.size())};
  add_steps(graph);
  const KernelGroups calls = match_calls(graph);
  note_calls_ahead(graph, calls);
  add_work(graph, {});
  compare_work(graph, calls);
  allow_for_slow_gpus(graph, calls);
  compare_hidden_work(graph, calls);
  allow_for_missing_peers(graph, calls);
  bound_queued_work(graph, calls);
  compare_with_inferred_work(graph, calls);
  Ordering(graph).add_all();
  return graph;
}

}  // namespace ringside::analysis
