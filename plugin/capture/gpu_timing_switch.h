// The stamps may go off once. Any thread can ask for that, and a thread that calls NCCL does it between
// groups.
#pragma once

#include "common/model/event.h"
#include "plugin/base/relaxed.h"

namespace ringside {

struct GpuTimingSwitch {
  Relaxed<bool> may_end;           // they are on
  Relaxed<bool> is_forced;         // whatever they cost
  Relaxed<GpuTimingState> reason;  // kUnknown until someone asks
  // Read before the mask is changed, so every call that was recorded earlier has stamps. 0 until then.
  Relaxed<Ticks> ended_at;
  // `starting_group`: where NCCL keeps the handle of a group that has had no call yet; or null.
  void (*end)(void** starting_group) noexcept;

  // In NCCL 2.29 and 2.30 a send to self shifts the stamps, and a Broadcast leaves its slot unwritten. A
  // later task of that communicator would poll that slot, and keep ncclCommDestroy from returning.
  Relaxed<bool> hides_broadcasts;
  Relaxed<std::uint64_t> shifted_comms;  // a bit for each, which they may share

  void note_send_to_self(CommId comm) {
    if (!is_shifted(comm)) shifted_comms.ordered().fetch_or(1ULL << comm % 64, std::memory_order_relaxed);
  }
  bool is_shifted(CommId comm) const { return shifted_comms.get() >> comm % 64 & 1; }
  void note_broadcast(CommId comm) {
    if (!may_end.get() || !hides_broadcasts.get() || !is_shifted(comm)) return;
    reason.set(GpuTimingState::kLostCount);
    end(nullptr);
  }

  void ask_to_end(GpuTimingState why) {
    if (may_end.get() && !is_forced.get() && reason.get() == GpuTimingState::kUnknown) reason.set(why);
  }
  bool is_due() const { return may_end.get() && reason.get() != GpuTimingState::kUnknown; }
  bool had_ended_by(Ticks moment) const { return ended_at.get() != 0 && ended_at.get() <= moment; }
};

}  // namespace ringside
