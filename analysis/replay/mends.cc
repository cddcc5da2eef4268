#include "analysis/replay/mends.h"

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// A prefetch that was queued ran beside some work, which the GPU would wait for once the prefetch is quick.
// Before a queued kernel that work is a range already, unless the next work that is seen counts from here.
bool may_hide_work(const Graph& graph, Index index) {
  const Kernel& kernel = graph.seen.kernels[index];
  if (!kernel.may_be_prefetch || graph.edges[index].sight != Edge::Sight::kQueued) return false;
  const Index last = std::min(graph.seen.timelines[kernel.timeline].last, index + kKernelsBack);
  Index next = index + 1;
  while (next < last && graph.edges[next].more_work > 0) ++next;
  if (next == last) return false;
  // Those are its own end and arrival, and the end before.
  const Events after = graph.edges[next].after, from_here = 0b111 * end_of(next - index);
  return next == index + 1 || (after != 0 && (after & ~from_here) == 0);
}

// A link carries the data of the ranks that have come while it waits for the rest.
float head_start_of(const Graph& graph, Index index, double busy) {
  const Observations& seen = graph.seen;
  const Kernel& kernel = seen.kernels[index];
  double most = 0;
  for (const Index member : seen.kernels_in(kernel.meeting))
    most = std::max<double>(most, seen.kernels[member].wait);
  if (const Index back = graph.edges[index].queued_behind; back != 0)
    most = std::min(most, static_cast<double>(kernel.arrival - seen.kernels[index - back].end) + kernel.wait);
  return static_cast<float>(std::max(std::min(busy - kernel.transfer(), most), 0.0));
}

// By which part a GPU is slower, if that part of its work is excess. One that seems over three times as slow
// has more than a low clock.
float slowdown_for(float excess_part) {
  const float part = std::clamp(excess_part, 0.0F, 2.0F / 3);
  return part / (1 - part);
}

}  // namespace

void mend_work(const Graph& graph, Index timeline, Stretch stretch,
               const std::function<double(Index)>& excess, Mend& mend) {
  double work = 0, by_gpu = 0;  // lately
  Nanos last_seen = 0;
  for_each_edge(graph, timeline, stretch, [&](Index index, const Edge& edge) {
    const Kernel& kernel = graph.seen.kernels[index];
    if (const double own = excess(index); !std::isnan(own)) {
      // The factor can change with each step's batch.
      const double kept = std::exp(-4 * std::abs(static_cast<double>(kernel.arrival - last_seen)) /
                                   graph.steps[edge.step].length());
      last_seen = kernel.arrival;
      work = kept * work + edge.work;
      by_gpu =
          kept * by_gpu + own - std::clamp<double>(edge.late_call, std::min(own, 0.0), std::max(own, 0.0));
      mend.push_back({index, static_cast<float>(own)});
    } else if ((edge.has_work() || edge.sight == Edge::Sight::kQueued) && work > 0) {
      const auto part = static_cast<float>(std::clamp(by_gpu / work, -1.0, 1.0));
      const float likely = edge.work * part;
      // Without a call, the delay may have been its host's.
      const float sure = kernel.has_call ? likely * 2 / 3 : 0;
      mend.push_back({.kernel = index,
                      .work = sure,
                      .hidden_work = kernel.has_call ? sure : likely,
                      .slowdown = edge.sight == Edge::Sight::kQueued ? slowdown_for(part) : 0});
    }
  });
}

void leave_spread(const Graph& graph, double spread, Mend& mend) {
  struct Sums {
    double work = 1, saved = 0;
  };
  if (spread == 0) return;
  std::map<std::pair<Index, Index>, Sums> sums;  // by timeline and step, or no step for the whole
  for (const Saving& saving : mend) {
    const Edge& edge = graph.edges[saving.kernel];
    for (const Index step : {edge.step, kNoIndex}) {
      Sums& own = sums[{graph.seen.kernels[saving.kernel].timeline, step}];
      own = {own.work + std::max(edge.work, 0.0F), own.saved + saving.likely_work()};
    }
  }
  for (Saving& saving : mend) {
    const Edge& edge = graph.edges[saving.kernel];
    const Index timeline = graph.seen.kernels[saving.kernel].timeline;
    const Sums step = sums[{timeline, edge.step}], whole = sums[{timeline, kNoIndex}];
    const double more = std::clamp(whole.saved / whole.work * step.work - step.saved, -spread, spread);
    saving.work += static_cast<float>(more * std::max(edge.work, 0.0F) / step.work);
  }
}

double host_time_in_step(const Graph& graph, Index timeline, Stretch stretch) {
  std::map<Index, float> longest;  // by step
  for_each_edge(graph, timeline, stretch, [&](Index /*index*/, const Edge& edge) {
    if (edge.is_compared() && !edge.is_called_ahead)
      longest[edge.step] = std::max(longest[edge.step], edge.late_call);
  });
  std::vector<float> delays = values_of(std::move(longest));
  return delays.size() < 2 ? 0 : percentile(delays, 50);
}

double late_calls_after_collectives(const Graph& graph, Index timeline, Stretch stretch) {
  double late = 0;
  for_each_edge(graph, timeline, stretch, [&](Index index, const Edge& edge) {
    if (!edge.is_compared() || index == graph.seen.timelines[timeline].first) return;
    const Kernel &kernel = graph.seen.kernels[index], &before = graph.seen.kernels[index - 1];
    if (before.op && !before.op->shape->is_p2p() && kernel.has_call && kernel.call > before.end)
      late += std::min<double>(edge.late_call, static_cast<double>(kernel.call - before.end));
  });
  return late;
}

std::vector<Index> kernels_over(const Graph& graph, const Link& link, Stretch stretch) {
  const Observations& seen = graph.seen;
  const Index sender = seen.timeline_of(*link.sender->owner);
  std::vector<Index> kernels;
  for_each_edge(
      graph, seen.timeline_of(*link.receiver->owner), stretch, [&](Index index, const Edge& /*edge*/) {
        const Kernel& kernel = seen.kernels[index];
        if (kernel.member && (kernel.member != link.receiver || kernel.op->shape->is_p2p() != link.is_p2p))
          return;
        const auto is_of_sender = [&](Index other) { return seen.kernels[other].timeline == sender; };
        if (!link.is_p2p || (kernel.meeting != kNoIndex &&
                             std::ranges::any_of(seen.kernels_in(kernel.meeting), is_of_sender)))
          kernels.push_back(index);
      });
  return kernels;
}

void mend_transfers(const Graph& graph, std::span<const Index> kernels, TransferTime time, Mend& mend) {
  const Observations& seen = graph.seen;
  double total = 0, bytes = 1;
  for (const Index index : kernels) {
    total += seen.kernels[index].transfer();
    bytes += seen.kernels[index].bytes();
  }
  const double part = std::min(time.to_save / std::max(total, 1.0), 1.0);
  for (const Index& index : kernels) {
    const Index meeting = seen.kernels[index].meeting;
    if (const double busy = time.busy * seen.kernels[index].bytes() / bytes; meeting != kNoIndex)
      mend.push_back({.kernel = index, .head_start = head_start_of(graph, index, busy)});
    // Each rank has as much work behind a prefetch, though it spent some of that time waiting for the others.
    const auto hidden = static_cast<float>(part * seen.kernels[index].transfer());
    for (const Index member : meeting == kNoIndex ? std::span(&index, 1) : seen.kernels_in(meeting)) {
      const Kernel& kernel = seen.kernels[member];
      const auto saved = static_cast<float>(part * kernel.transfer());
      mend.push_back(may_hide_work(graph, member)
                         ? Saving{.kernel = member, .transfer = saved - hidden, .hidden_transfer = hidden}
                         : Saving{.kernel = member, .transfer = saved});
      // What seems to be work after it may be the rest of the transfer.
      if (kernel.end_range > 0 && member + 1 < seen.timelines[kernel.timeline].last)
        mend.push_back({member + 1, static_cast<float>(part * kernel.end_range)});
    }
  }
}

std::vector<float> work_saved(const Graph& graph, std::span<const Mend* const> mends) {
  std::vector<float> saved(graph.edges.size());
  for (const Mend* mend : mends)
    for (const Saving& saving : *mend) saved[saving.kernel] += saving.likely_work();
  return saved;
}

}  // namespace ringside::analysis
