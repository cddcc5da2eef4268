#include "analysis/observe/nodes.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/job/groups.h"

namespace ringside::analysis {
namespace {

// A first operation also makes connections, and neither a replay nor a sample has a call of its own.
bool has_own_call(const Op& op) {
  return op.number != 0 && !op.shape->only_position && !op.shape->from_map &&
         !(op.shape->flags & flag::kGraph);
}

// 0 if no other rank of the node has a call to compare with.
Nanos last_call_of_siblings(const CommMember& member, const Op& op) {
  Nanos last = 0;
  for (const CommMember* sibling : member.siblings()) {
    if (sibling == &member || sibling->host() != member.host() ||
        (op.shape->is_p2p() && sibling->rank != op.shape->peer))
      continue;
    if (const Op* other = sibling->find(op.key().seen_from_peer(member.rank)); other && has_own_call(*other))
      last = std::max(last, other->call);
  }
  return last;
}

// Calls visit(operation, period) for each time in which the rank's siblings had made a call, it had not, and
// none of its earlier work was known to be running.
template <typename Visit>
void for_each_late_call(const Observations& seen, const Timeline& timeline, Visit visit) {
  const std::span<const Kernel> kernels = seen.kernels_of(timeline);
  const auto note = [&](Nanos siblings_call, const Op& op) {
    const auto later = std::ranges::lower_bound(kernels, op.call - timeline.clock_offset, {}, &Kernel::call);
    if (siblings_call == 0 || later == kernels.begin()) return;
    const Period late{std::max(siblings_call, std::prev(later)->end + timeline.clock_offset), op.call};
    if (late.length() > 0 && timeline.rank->process->has_traced(late)) visit(op, late);
  };
  for (const CommMember* member : timeline.rank->members) {
    for (const Op& op : member->ops)
      if (!op.shape->is_p2p() && has_own_call(op)) note(last_call_of_siblings(*member, op), op);
    // Other sends and receives are not called together, as between the stages of a pipeline.
    for_each_group(*member, [&](std::span<const Op* const> group) {
      if (!is_all_to_all(group, *member) || !has_own_call(*group.front())) return;
      Nanos last = 0;
      for (const Op* op : group) last = std::max(last, last_call_of_siblings(*member, *op));
      note(last, *group.front());
    });
  }
}

void note_late_calls_in(Observations& seen, const std::vector<Index>& node) {
  std::map<std::pair<const Comm*, OpKey>, float> late;
  for (const Index timeline : node) {
    std::unordered_map<const Op*, float> own;
    for_each_late_call(seen, seen.timelines[timeline],
                       [&](const Op& op, Period period) { own[&op] = static_cast<float>(period.length()); });
    for (const Kernel& kernel : seen.kernels_of(seen.timelines[timeline]))
      if (own.contains(kernel.op)) late[{kernel.member->communicator, kernel.op->key()}] = own[kernel.op];
  }
  for (const Index timeline : node)
    for (Index index = seen.timelines[timeline].first; index < seen.timelines[timeline].last; ++index)
      if (Kernel& kernel = seen.kernels[index]; kernel.is_of_node)
        kernel.late_call = late[{kernel.member->communicator, kernel.op->key()}];
}

}  // namespace

bool has_gpu_times(const CommMember& member) {
  const auto is_timed = [](const Op& op) { return op.shape->is_timed_by_gpu(); };
  if (!is_off(member.gpu_timing)) return std::ranges::any_of(member.ops, is_timed);
  // Stamps that went off near the end still tell the ranks apart.
  const auto could_be = [](const Op& op) {
    return !op.shape->only_position && !(op.shape->flags & flag::kApiOnly);
  };
  return 10 * std::ranges::count_if(member.ops, is_timed) > 9 * std::ranges::count_if(member.ops, could_be);
}

bool had_gpu_timing(const Rank& rank) {
  const auto has_stamps = [](const Op& op) {
    return op.shape->source >= Source::kGpu || (op.shape->flags & flag::kBadGpuStamps);
  };
  return std::ranges::any_of(
      rank.members, [&](const CommMember* member) { return std::ranges::any_of(member->ops, has_stamps); });
}

bool has_communicator_within_node(const Rank& rank) {
  return std::ranges::any_of(rank.members, [](const CommMember* member) {
    return member->siblings().size() > 1 && member->communicator->nodes.size() == 1;
  });
}

std::vector<const Rank*> hidden_with(const Rank& rank) {
  std::vector<const Rank*> hidden{&rank};
  // On one host, all that is seen is from before the stamps went off.
  const auto has_stamps = [](const CommMember* member) {
    return std::ranges::any_of(member->ops, [](const Op& op) { return op.shape->is_timed_by_gpu(); });
  };
  const auto is_on_one_node = [](const CommMember* member) {
    return member->communicator->nodes.size() == 1;
  };
  if (std::ranges::all_of(rank.members, is_on_one_node) && std::ranges::any_of(rank.members, has_stamps))
    return hidden;
  const bool sees_gpu =
      std::ranges::any_of(rank.members, [](const CommMember* member) { return has_gpu_times(*member); });
  for (const CommMember* member : rank.members) {
    if (member->siblings().size() == 1 || (sees_gpu && (member->ops.empty() || has_gpu_times(*member))))
      continue;
    for (const CommMember* sibling : member->siblings())
      if (std::ranges::count(hidden, sibling->owner) == 0) hidden.push_back(sibling->owner);
  }
  return hidden;
}

void note_late_calls(Observations& seen) {
  // With more nodes, a tree has a second leaf to compare with.
  if (seen.nodes.size() != 2) return;
  for (const std::vector<Index>& node : seen.nodes)
    if (node.size() > 1) note_late_calls_in(seen, node);
}

std::optional<Index> late_caller_in(const Observations& seen, Index node, double delay_ns) {
  if (seen.nodes[node].size() < 2 || seen.job->is_sampled()) return std::nullopt;
  std::vector<std::pair<double, Index>> latest;
  for (const Index timeline : seen.nodes[node]) {
    std::vector<Period> late;
    for_each_late_call(seen, seen.timelines[timeline],
                       [&](const Op& /*op*/, Period period) { late.push_back(period); });
    latest.emplace_back(time_within(united(std::move(late)), kAlways), timeline);
  }
  std::ranges::sort(latest, std::greater());
  return latest[0].first - latest[1].first >= delay_ns / 2 ? std::optional(latest[0].second) : std::nullopt;
}

}  // namespace ringside::analysis
