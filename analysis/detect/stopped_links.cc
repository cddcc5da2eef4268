// The links that hold up a stuck operation.
#include <algorithm>

#include "analysis/detect/hang_parts.h"
#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {
namespace {

// Under PXN, the sends of several ranks through one NIC to one receiver leave together.
bool waits_for_bundle(const CommMember& sender, const OpenWork& send) {
  const auto carrier_of = [](const CommMember& member, const OpenWork& work) {
    return work.carrier ? work.carrier : member.owner->process;
  };
  return send.connection->is_p2p && std::ranges::any_of(sender.siblings(), [&](const CommMember* sibling) {
           return sibling != &sender && std::ranges::any_of(sibling->open, [&](const OpenWork& other) {
                    return other.connection == send.connection && other.waiting_for == kGpuWait &&
                           carrier_of(*sibling, other) == carrier_of(sender, send);
                  });
         });
}

}  // namespace

std::vector<StoppedLink> stopped_links_into(const RankOp& waiter) {
  const CommMember& receiver = *waiter.member;
  std::vector<StoppedLink> links;
  for (const OpenWork& work : receiver.open) {
    if (!is_receive_of(work, *waiter.op) || work.waiting_for != kWireWait) continue;
    const CommMember* sender = receiver.communicator->member(work.connection->peer);
    const Op* op = sender ? sender->find(waiter.op->key().seen_from_peer(receiver.rank)) : nullptr;
    if (!op || receiver.communicator->miscounted.contains(op->shape->function)) continue;
    const Connection far_end{receiver.rank, work.connection->channel, true, work.connection->is_p2p};
    const auto send = std::ranges::find_if(
        sender->open, [&](const OpenWork& one) { return one.connection == far_end && is_work_of(one, *op); });
    const auto is_of_op = [&](const OpenWork& one) { return is_work_of(one, *op); };
    if (op->shape->is_open() && std::ranges::none_of(sender->open, is_of_op))
      continue;  // it has yet to begin
    const bool has_ended = send == sender->open.end();
    const bool holds_data =
        !has_ended && (send->waiting_for == kWireWait || send->waiting_for == kCreditWait ||
                       send->bytes_done > work.bytes_done);
    if (has_ended || (holds_data && !waits_for_bundle(*sender, *send)))
      links.push_back({sender, far_end.channel, has_ended});
  }
  return links;
}

}  // namespace ringside::analysis
