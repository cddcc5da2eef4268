#include "analysis/detect/own_time.h"

#include <algorithm>

#include "analysis/detect/hidden_ranks.h"
#include "analysis/job/groups.h"
#include "analysis/job/pipelines.h"

namespace ringside::analysis {
namespace {

std::vector<const Op*> spanned_by_end(const CommMember& member) {
  std::vector<const Op*> ops;
  for (const Op& op : member.ops)
    if (op.shape->source != Source::kEnqueueOnly || op.shape->has_span()) ops.push_back(&op);
  std::ranges::sort(ops, {}, &Op::end);
  return ops;
}

// Where an operation's stamps were lost, or the wait in a Broadcast cannot be inferred, the time between its
// neighbours is neither work nor a wait.
std::vector<Period> times_without_stamps(const Rank& rank) {
  std::vector<Period> unseen;
  for (const CommMember* member : rank.members) {
    const bool has_stamps = has_gpu_times(*member) || member->gpu_timing == GpuTimingState::kLostCount;
    const auto is_lost = [has_stamps](const Op& op) {
      return !op.shape->has_span() &&
             ((op.shape->flags & flag::kBadGpuStamps) || (has_stamps && op.shape->is_bare_broadcast()));
    };
    if (std::ranges::none_of(member->ops, is_lost)) continue;
    Nanos previous_end = 0;
    bool has_lost = false, follows_broadcast = false;
    for (const Op* op : in_order_of_calls(*member)) {
      has_lost |= is_lost(*op) && !(follows_broadcast && op->shape->is_bare_broadcast());
      follows_broadcast = op->shape->is_bare_broadcast();
      if (!op->shape->has_span()) continue;
      if (std::exchange(has_lost, false) && previous_end < op->arrival)
        unseen.push_back({previous_end, op->arrival});
      previous_end = std::max(previous_end, op->end());
    }
  }
  return united(std::move(unseen));
}

}  // namespace

OwnTime::OwnTime(const Job& job) {
  for (const Comm& comm : job.comms) most_nodes_ = std::max(most_nodes_, comm.nodes.size());
}

Nanos OwnTime::last_end_before(Nanos time, const Rank& rank) {
  const auto [place, is_new] = ends_.try_emplace(&rank);
  std::vector<Nanos>& ends = place->second;
  if (is_new) {
    for (const CommMember* member : rank.members)
      for (const Op* op : spanned_by_end(*member)) ends.push_back(op->end());
    std::ranges::sort(ends);
  }
  const auto later = std::ranges::upper_bound(ends, time);
  return later == ends.begin() ? 0 : *std::prev(later);
}

// A node arrives with its last rank. While that one still waited elsewhere, the others may have waited for
// it.
std::optional<Period> OwnTime::time_behind_siblings(const CommMember& member, const Op& op) {
  if (!op.shape->of_node || !op.shape->arrival_known) return std::nullopt;
  Period behind{last_end_before(op.arrival, *member.owner), 0};
  for (const CommMember* sibling : member.siblings())
    behind.end = std::max(behind.end, last_end_before(op.arrival, *sibling->owner));
  return behind.start != 0 && behind.length() > 0 ? std::optional(behind) : std::nullopt;
}

Role OwnTime::measure(Straggler& straggler, Period span) {
  Role role;
  std::vector<Period> all, sure, in_common_trees;
  double unsampled = 0, unsampled_unsure = 0;  // in the operations that samples stand for
  for (const CommMember* member : straggler.rank->members) {
    bool has_sure = false, has_unsure = false;
    Nanos previous_end = 0;
    for (const Op* spanned : spanned_by_end(*member)) {
      const Op& op = *spanned;
      // A communicator's kernels run in order, however early the proxy began.
      const Nanos earliest = std::exchange(previous_end, op.end());
      all.push_back({op.shape->arrival_known ? op.arrival : std::max(op.arrival, earliest), op.end()});
      if (op.shape->arrival_known) {
        sure.push_back(all.back());
      } else if (op.shape->in_tree() && member->communicator->nodes.size() == most_nodes_) {
        in_common_trees.push_back(all.back());
      }
      if (const std::optional<Period> behind = time_behind_siblings(*member, op)) all.push_back(*behind);
      const double others = static_cast<double>(op.blocked) * (op.shape->weight - 1);
      unsampled += others;
      if (!op.shape->arrival_known) unsampled_unsure += others;
      const bool may_send_by_nvlink = op.shape->group_size > 1 && member->siblings().size() > 1;
      // A lone receive shows an arrival only when its rank is late, which must not change its role.
      const bool is_sure =
          op.shape->arrival_known && !(op.shape->function == Name::kRecv &&
                                       op.shape->source == Source::kProxy && op.shape->group_size == 1);
      (is_sure ? has_sure : has_unsure) = true;
      role.has_lone_receives |= op.shape->function == Name::kRecv && !is_sure && !may_send_by_nvlink;
      if (op.shape->is_p2p())
        role.directions |= 1U << (2 * (op.shape->function == Name::kSend) + (op.shape->peer > member->rank));
    }
    role.sure_members += has_sure;
    role.unsure_members += has_unsure;
  }
  straggler.in_nccl = united(std::move(all));
  straggler.compared = span;
  const std::vector<Period> unseen = times_without_stamps(*straggler.rank);
  straggler.span = std::max(time_within(without(straggler.rank->process->traced, unseen), span), 1.0);
  const double blocked = time_within(without(straggler.in_nccl, unseen), span);
  straggler.own_share = 1 - (blocked + unsampled) / straggler.span;
  double unsure = blocked + unsampled_unsure - time_within(without(united(std::move(sure)), unseen), span);
  if (role.has_lone_receives && !straggler.rank->process->is_sampled())
    unsure -= time_in_receives_after_sends(*straggler.rank, span);
  straggler.unsure_share = std::max(unsure, 0.0) / straggler.span;
  straggler.common_tree_share = time_within(united(std::move(in_common_trees)), span) / straggler.span;
  return role;
}

}  // namespace ringside::analysis
