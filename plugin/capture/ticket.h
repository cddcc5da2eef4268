// A host that runs ahead of its GPU has hundreds of thousands of proxy operations waiting their turn. Once
// half the slots are taken, each gets a ticket in place of one, and trades it for a slot when it begins.
#pragma once

#include "plugin/base/relaxed.h"
#include "plugin/capture/handle.h"

namespace ringside {

constexpr unsigned kTicketBits = 19;
constexpr std::uint32_t kTickets = 1 << kTicketBits;

// A ticket's id is | serial | index |.
constexpr std::uint32_t index_of_ticket(Handle ticket) { return ticket % kTickets; }

struct Ticket {
  Relaxed<Handle> handle;  // NCCL knows the operation by this to its end
  Relaxed<Handle> op;      // that of its slot, once it has begun

  // True for exactly one caller, who must then free it.
  bool close(Handle ticket) {
    return handle.ordered().compare_exchange_strong(ticket, 0, std::memory_order_relaxed);
  }
};

}  // namespace ringside
