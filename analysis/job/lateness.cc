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
      if (rank_op.op->shape->has_span() && rank_op.op->shape->arrival_known) timed.push_back(rank_op);
    if (timed.size() < 2 || timed[0].op->number == 0 || timed[0].member == timed[1].member) return;
    std::vector<double> blocked, queued;
    std::vector<bool> node_is_counted(timed[0].op->shape->is_p2p() ? 0 : comm.nodes.size());
    for (const auto& [member, op] : timed) {
      queued.push_back(queue_of(*op));
      // The ranks of a node that share one span are one peer.
      if (op->shape->of_node && node_is_counted[member->node]) continue;
      if (op->shape->of_node) node_is_counted[member->node] = true;
      blocked.push_back(op->blocked);
    }
    if (blocked.size() < 2) return;
    const Peers in_op(std::move(blocked)), in_queue(std::move(queued));
    for (const RankOp& rank_op : timed) {
      const double queue = queue_of(*rank_op.op);
      visit({rank_op, in_op.typical_beside(rank_op.op->blocked) - rank_op.op->blocked,
             queue - in_queue.typical_beside(queue)});
    }
  });
}

std::map<const CommMember*, std::vector<Lateness>> lateness_in_collectives(const Comm& comm) {
  std::map<const CommMember*, std::vector<Lateness>> by_member;
  for_each_lateness(comm, [&](const Lateness& one) {
    if (!one.rank_op.op->shape->is_p2p()) by_member[one.rank_op.member].push_back(one);
  });
  for (auto& [member, arrivals] : by_member) sort_by_time(arrivals);
  return by_member;
}

void sort_by_time(std::vector<Lateness>& arrivals) {
  std::ranges::sort(arrivals, {}, [](const Lateness& one) { return one.rank_op.op->end(); });
}

}  // namespace ringside::analysis
