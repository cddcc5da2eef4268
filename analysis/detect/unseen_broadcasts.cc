// From NCCL 2.29 a Broadcast shows only its call, so a GPU that seems not to have begun may wait in one.
#include <algorithm>

#include "analysis/detect/hang_parts.h"
#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {
namespace {

// One slot of NCCL's default buffer. A sender of no more never waits for its receiver.
constexpr std::uint64_t kBufferedBroadcast = 512 << 10;

// A graph's replay has not even the call. What shows is that all of a connection's work is queued.
bool is_queued_behind_broadcast(const CommMember& member) {
  std::map<Connection, bool> runs;
  for (const OpenWork& work : member.open)
    if (work.connection && !work.connection->is_p2p) runs[*work.connection] |= work.waiting_for != kQueueWait;
  return std::ranges::any_of(runs, [](const auto& connection) { return !connection.second; }) &&
         std::ranges::any_of(member.ops, [](const Op& op) { return op.shape->is_open() && op.replay() > 0; });
}

// That of a replay is taken to be like the last that was called.
std::vector<const Op*> pending_broadcasts(const CommMember& member) {
  Nanos last_ended = 0, last_called = 0;
  for (const Op& op : member.ops) {
    if (op.shape->is_timed()) last_ended = std::max(last_ended, op.call);
    if (op.shape->is_bare_broadcast()) last_called = std::max(last_called, op.call);
  }
  if (is_queued_behind_broadcast(member)) last_ended = std::min(last_ended, last_called - 1);
  std::vector<const Op*> pending;
  for (const Op& op : member.ops)
    if (op.shape->is_bare_broadcast() && op.call > last_ended) pending.push_back(&op);
  return pending;
}

// A Broadcast goes round the ring from its root. The receives of the next collective show who comes before.
bool waits_for_one_of(const CommMember& member, const std::set<const Rank*>& ranks) {
  const std::vector<const Op*> pending = pending_broadcasts(member);
  const auto awaits_only_data = [&](const Op* op) {
    return op->shape->bytes <= kBufferedBroadcast && op->shape->peer != member.rank;
  };
  const auto is_from_one_of_them = [&](const OpenWork& work) {
    const auto is_its_ring = [&](const Op& op) {
      return is_receive_of(work, op) && !op.shape->in_tree() && !op.shape->is_p2p();
    };
    const CommMember* sender = work.connection ? member.communicator->member(work.connection->peer) : nullptr;
    return sender && ranks.contains(sender->owner) && std::ranges::any_of(member.ops, is_its_ring);
  };
  return !pending.empty() && std::ranges::all_of(pending, awaits_only_data) &&
         std::ranges::any_of(member.open, is_from_one_of_them);
}

}  // namespace

bool may_wait_in_broadcast(const Rank& rank) {
  return std::ranges::any_of(rank.members, [](const CommMember* member) {
    return is_queued_behind_broadcast(*member) || !pending_broadcasts(*member).empty();
  });
}

std::set<const Rank*> first_in_broadcast(const std::set<const Rank*>& ranks) {
  std::set<const Rank*> first = ranks;
  std::erase_if(first, [&](const Rank* rank) {
    return std::ranges::any_of(rank->members,
                               [&](const CommMember* member) { return waits_for_one_of(*member, ranks); });
  });
  return first.empty() ? ranks : first;
}

}  // namespace ringside::analysis
