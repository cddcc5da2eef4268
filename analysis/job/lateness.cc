#include "analysis/job/lateness.h"

#include <algorithm>

#include "analysis/job/broadcasts.h"
#include "analysis/job/groups.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

const Op* op_of(const Lateness& lateness) { return lateness.rank_op.op; }

double queue_of(const Op& op) { return static_cast<double>(op.arrival - op.call); }

// By the network alone, a rank's wait for its siblings passes for its own lateness.
bool is_unlike_stamps(const RankOp& own) {
  const Shape& shape = *own.op->shape;
  return shape.source == Source::kProxy && !shape.is_p2p() &&
         ((shape.flags & flag::kBadGpuStamps) || (own.member->siblings().size() > 1 && !shape.of_node));
}

// Compares the ranks of one meeting after another.
class Meetings {
 public:
  explicit Meetings(const Comm& comm) : node_counted_in_(comm.nodes.size()) {}

  // Numbers a further one, from 1.
  std::uint32_t add() { return ++count_; }

  void compare(std::span<const RankOp> rank_ops, const std::function<void(const Lateness&)>& visit) {
    timed_.clear();
    for (const RankOp& rank_op : rank_ops)
      if (rank_op.op->shape->has_span() && rank_op.op->shape->arrival_known) timed_.push_back(rank_op);
    if (std::ranges::any_of(timed_, [](const RankOp& one) { return one.op->shape->is_timed_by_gpu(); }))
      std::erase_if(timed_, is_unlike_stamps);
    if (timed_.size() < 2 || timed_[0].op->number == 0 || timed_[0].member == timed_[1].member) return;
    add();
    std::vector<double> blocked, queued;
    blocked.reserve(timed_.size());
    queued.reserve(timed_.size());
    for (const auto& [member, op] : timed_) {
      queued.push_back(queue_of(*op));
      // The ranks of a node that share one span are one peer.
      if (!op->shape->of_node || std::exchange(node_counted_in_[member->node], count_) != count_)
        blocked.push_back(op->blocked);
    }
    if (blocked.size() < 2) return;
    const Peers in_op(std::move(blocked)), in_queue(std::move(queued));
    for (const RankOp& rank_op : timed_) {
      const double queue = queue_of(*rank_op.op);
      visit({rank_op, static_cast<float>(in_op.typical_beside(rank_op.op->blocked) - rank_op.op->blocked),
             static_cast<float>(queue - in_queue.typical_beside(queue)), count_});
    }
  }

 private:
  std::uint32_t count_ = 0;
  std::vector<std::uint32_t> node_counted_in_;
  std::vector<RankOp> timed_;
};

// A rank's part in an all-to-all is as late as its typical send. Its receives would say less, as a send can
// end before its receiver comes; and NCCL reports neither for peers on NVLink.
std::optional<Lateness> lateness_of_group(std::span<const Op* const> group,
                                          const std::vector<Lateness>& to_peers) {
  std::vector<float> lates;
  Lateness last{};
  for (const Op* op : group) {
    const auto found = std::ranges::lower_bound(to_peers, op, {}, op_of);
    if (found == to_peers.end() || found->rank_op.op != op) continue;
    if (op->shape->function == Name::kSend) lates.push_back(found->late);
    if (!last.rank_op.op || op->end() > last.rank_op.op->end()) last = *found;
  }
  if (lates.empty()) return std::nullopt;
  last.late = percentile(lates, 50);
  return last;
}

// The ranks' groups are matched by what they receive from the first member.
void add_all_to_alls(const Comm& comm, Meetings& meetings, JobLateness& all) {
  const CommMember& first = *comm.members.front();
  std::map<std::pair<int, std::uint64_t>, std::uint32_t> meeting_of_send;
  for (const CommMember* member : comm.members) {
    MemberLateness& own = all[member];
    for_each_group(*member, [&](std::span<const Op* const> group) {
      if (!is_all_to_all(group, *member)) return;
      std::uint32_t meeting = member == &first ? meetings.add() : 0;
      for (const Op* op : group) {
        if (member == &first && op->shape->function == Name::kSend)
          meeting_of_send[{op->shape->peer, op->number}] = meeting;
        if (member != &first && op->shape->function == Name::kRecv && op->shape->peer == first.rank)
          meeting = meeting_of_send[{member->rank, op->number}];
      }
      if (const std::optional<Lateness> lateness = lateness_of_group(group, own.to_peers);
          lateness && meeting != 0)
        own.to_meetings.emplace_back(*lateness).meeting = meeting;
    });
    if (meeting_of_send.empty()) return;
  }
}

}  // namespace

Peers::Peers(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }

double Peers::typical_beside(double own) const {
  const auto other = [&](std::size_t place) { return sorted_[sorted_[place] < own ? place : place + 1]; };
  return (other((size() - 2) / 2) + other((size() - 1) / 2)) / 2;
}

void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit) {
  Meetings meetings(comm);
  for_each_collective(comm, [&](std::span<const RankOp> rank_ops) { meetings.compare(rank_ops, visit); });
}

JobLateness lateness_in(const Job& job) {
  JobLateness all;
  for (const Process& process : job.processes)
    for (const CommMember& member : process.members) all[&member];
  for (const Comm& comm : job.comms) {
    Meetings meetings(comm);
    const std::function<void(const Lateness&)> to_meeting = [&](const Lateness& one) {
      all[one.rank_op.member].to_meetings.push_back(one);
    };
    const std::function<void(const Lateness&)> to_peer = [&](const Lateness& one) {
      all[one.rank_op.member].to_peers.push_back(one);
    };
    for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
      meetings.compare(rank_ops, rank_ops.front().op->shape->is_p2p() ? to_peer : to_meeting);
    });
    for (const CommMember* member : comm.members) std::ranges::sort(all[member].to_peers, {}, op_of);
    // Between two ranks, it may as well be an exchange of a pipeline.
    if (comm.size > 2) add_all_to_alls(comm, meetings, all);
  }
  for (auto& [member, own] : all) {
    sort_by_time(own.to_meetings);
    discount_waits_in_broadcasts(*member, own.to_meetings);
  }
  return all;
}

void sort_by_time(std::vector<Lateness>& arrivals) {
  std::ranges::sort(arrivals, {}, [](const Lateness& one) { return one.rank_op.op->end(); });
}

}  // namespace ringside::analysis
