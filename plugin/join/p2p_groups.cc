#include "plugin/join/p2p_groups.h"

#include "common/model/arrival.h"

namespace ringside {

void P2pGroups::join(const Task& member) {
  const auto [place, is_new] = groups_.try_emplace(member.group);
  Group& group = place->second;
  Event& event = group.event;
  if (is_new) {
    event.kind = Kind::kP2pGroup;
    event.function = Name::kSendRecv;
    event.comm = member.event.comm;
    event.rank = member.event.rank;
    event.task = member.handle;
    event.origin = member.event.origin;
    event.flags = member.event.flags & (flag::kLeftOut | flag::kGraph);
    event.group = {};
  }
  event.origin = std::min(event.origin, member.event.origin);
  event.bytes += member.event.bytes;
  if (member.event.has(flag::kSend)) event.group.sent_bytes += member.event.bytes;
  ++(member.event.has(flag::kSend) ? event.group.sends : event.group.receives);
  ++group.open_members;
  group.last_joined = member.last_activity;
}

void P2pGroups::leave(const Task& member, const Event& outcome) {
  Group& group = groups_.at(member.group);
  --group.open_members;
  group.event.flags |= outcome.flags & (flag::kUnfinished | flag::kPartial | flag::kSizeUnknown);
  if (outcome.has(flag::kEndUnseen)) group.event.flags |= flag::kPartial;
  const bool timed = outcome.source != Source::kEnqueueOnly;
  if (timed || outcome.has(flag::kUnfinished)) group.span.cover(outcome.start, outcome.end);
  if (!timed && !member.is_to_self())
    ++(outcome.has(flag::kSend) ? group.untimed_sends : group.untimed_receives);
  Nanos& first_ready = group.event.group.data_ready;
  if (const auto ready = own_data_ready(outcome); ready && (first_ready == 0 || *ready < first_ready))
    first_ready = *ready;
  // One member timed by the proxy makes the whole no better than that.
  if (timed && group.event.source != Source::kProxy) group.event.source = outcome.source;
}

// The ranks of its own node have none, and under PXN a sibling has that of the sends. Some releases of
// NCCL 2.27 lose that of other peers.
bool P2pGroups::lacks_network_work(const Group& group, const Communicator& comm) {
  if (comm.nodes <= 0) return false;  // up to NCCL 2.26 there is no telling
  const auto siblings = static_cast<std::uint32_t>((comm.ranks - 1) / comm.nodes);
  return group.untimed_receives > siblings || (siblings == 0 && group.untimed_sends > 0);
}

void P2pGroups::retire(Nanos time, JoinContext& context, EventSink& sink) {
  std::erase_if(groups_, [&](const auto& entry) {
    const Group& group = entry.second;
    if (group.open_members > 0 || group.last_joined > time) return false;
    Event event = group.event;
    event.start = group.span.empty() ? event.origin : group.span.start;
    event.end = std::max(event.start, group.span.end);
    if (event.source != Source::kEnqueueOnly && lacks_network_work(group, context.comms[event.comm].info))
      event.flags |= flag::kPartial;
    if (event.group.sends + event.group.receives > 1) context.emit(event, sink);
    return true;
  });
}

bool P2pGroups::any_in(const Window& window) const {
  return std::ranges::any_of(groups_, [&](const auto& entry) { return window.holds(entry.second.event); });
}

}  // namespace ringside
