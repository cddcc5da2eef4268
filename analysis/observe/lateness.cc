#include "analysis/observe/lateness.h"

#include <algorithm>

namespace ringside::analysis {
namespace {

// By the network alone, a rank's wait for its siblings passes for its own lateness.
bool is_unlike_stamps(const RankOp& own) {
  const Shape& shape = *own.op->shape;
  return shape.source == Source::kProxy && !shape.is_p2p() &&
         ((shape.flags & flag::kBadGpuStamps) || (own.member->siblings().size() > 1 && !shape.of_node));
}

}  // namespace

Peers::Peers(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  lower_ = *middle;
  upper_ = *std::min_element(middle + 1, values.end());
}

double Peers::typical_beside(double own) const { return lower_ < own ? lower_ : upper_; }

void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit) {
  std::vector<RankOp> timed;
  std::vector<std::size_t> node_counted_in(comm.nodes.size());
  std::size_t count = 0;
  for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
    timed.clear();
    for (const RankOp& rank_op : rank_ops)
      if (rank_op.op->shape->has_span() && rank_op.op->shape->arrival_known) timed.push_back(rank_op);
    if (std::ranges::any_of(timed, [](const RankOp& one) { return one.op->shape->is_timed_by_gpu(); }))
      std::erase_if(timed, is_unlike_stamps);
    if (timed.size() < 2 || timed[0].op->number == 0 || timed[0].member == timed[1].member) return;
    ++count;
    std::vector<double> arrivals;  // from the end
    // The ranks of a node that share one span are one peer.
    for (const auto& [member, op] : timed)
      if (!op->shape->of_node || std::exchange(node_counted_in[member->node], count) != count)
        arrivals.push_back(-op->blocked);
    if (arrivals.size() < 2) return;
    const Peers peers(std::move(arrivals));
    for (const RankOp& one : timed)
      visit({one, static_cast<float>(-one.op->blocked - peers.typical_beside(-one.op->blocked))});
  });
}

}  // namespace ringside::analysis
