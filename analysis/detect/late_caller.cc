#include "analysis/detect/late_caller.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"
#include "analysis/job/groups.h"

namespace ringside::analysis {
namespace {

// A first operation also makes connections, and a replay has no call of its own.
bool has_own_call(const Op& op) {
  return op.number != 0 && !op.shape->only_position && !op.shape->from_map &&
         !(op.shape->flags & flag::kGraph);
}

// Until when a rank's earlier calls kept it in NCCL.
class Backlog {
 public:
  explicit Backlog(const Rank& rank) {
    for (const CommMember* member : rank.members)
      for (const Op& op : member->ops)
        if (op.shape->has_span()) calls_.push_back({op.call, op.end()});
    std::ranges::sort(calls_, {}, &Period::start);
    for (std::size_t index = 1; index < calls_.size(); ++index)
      calls_[index].end = std::max(calls_[index].end, calls_[index - 1].end);
  }

  Nanos end_before(Nanos call) const {
    const auto later = std::ranges::lower_bound(calls_, call, {}, &Period::start);
    return later == calls_.begin() ? kForever : std::prev(later)->end;
  }

 private:
  std::vector<Period> calls_;
};

// 0 if no other rank of the node has a call to compare with.
Nanos last_call_of_siblings(const CommMember& member, const Op& op) {
  Nanos last = 0;
  for (const CommMember* sibling : member.siblings()) {
    if (sibling == &member || (op.shape->is_p2p() && sibling->rank != op.shape->peer)) continue;
    if (const Op* other = sibling->find(op.key().seen_from_peer(member.rank)); other && has_own_call(*other))
      last = std::max(last, other->call);
  }
  return last;
}

}  // namespace

double time_late_to_call(const Rank& rank) {
  const Backlog backlog(rank);
  std::vector<Period> late;
  const auto note = [&](Nanos siblings_call, Nanos call) {
    const Nanos due = std::max(siblings_call, backlog.end_before(call));
    if (siblings_call != 0 && due < call) late.push_back({due, call});
  };
  for (const CommMember* member : rank.members) {
    for (const Op& op : member->ops)
      if (!op.shape->is_p2p() && has_own_call(op)) note(last_call_of_siblings(*member, op), op.call);
    // Other sends and receives are not called together, as between the stages of a pipeline.
    for_each_group(*member, [&](std::span<const Op* const> group) {
      if (!is_all_to_all(group, *member) || !has_own_call(*group.front())) return;
      Nanos last = 0;
      for (const Op* op : group) last = std::max(last, last_call_of_siblings(*member, *op));
      note(last, group.front()->call);
    });
  }
  return time_within(united(std::move(late)), {0, kForever});
}

const Rank* late_caller_among(const std::vector<const Rank*>& ranks, double cost_ns) {
  if (ranks.size() < 2 || ranks.front()->process->is_sampled()) return nullptr;  // a sample has no call
  std::vector<std::pair<double, const Rank*>> latest;
  latest.reserve(ranks.size());
  for (const Rank* rank : ranks) latest.emplace_back(time_late_to_call(*rank), rank);
  std::ranges::sort(latest, std::greater());
  const bool stands_out = latest[0].first - latest[1].first >= cost_ns * threshold::kCallsExplainFrom;
  return stands_out ? latest[0].second : nullptr;
}

}  // namespace ringside::analysis
