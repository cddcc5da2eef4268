#include "analysis/job/lateness.h"

#include <algorithm>

namespace ringside::analysis {
namespace {

double queue_of(const Op& op) { return static_cast<double>(op.arrival - op.call); }

}  // namespace

Peers::Peers(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }

double Peers::typical_beside(double own) const {
  const auto other = [&](std::size_t place) { return sorted_[sorted_[place] < own ? place : place + 1]; };
  return (other((size() - 2) / 2) + other((size() - 1) / 2)) / 2;
}

void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit) {
  std::vector<RankOp> timed;
  for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
    timed.clear();
    for (const RankOp& rank_op : rank_ops)
      if (rank_op.op->shape->is_timed() && rank_op.op->shape->arrival_known) timed.push_back(rank_op);
    if (timed.size() < 2 || timed[0].op->number == 0 || timed[0].member == timed[1].member) return;
    std::vector<double> blocked, queued;
    for (const RankOp& rank_op : timed) {
      blocked.push_back(rank_op.op->blocked);
      queued.push_back(queue_of(*rank_op.op));
    }
    const Peers in_op(std::move(blocked)), in_queue(std::move(queued));
    for (const RankOp& rank_op : timed) {
      const double queue = queue_of(*rank_op.op);
      visit({rank_op, in_op.typical_beside(rank_op.op->blocked) - rank_op.op->blocked,
             queue - in_queue.typical_beside(queue)});
    }
  });
}

}  // namespace ringside::analysis
