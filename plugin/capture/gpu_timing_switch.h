// Under RINGSIDE_GPU_TIMING=auto the stamps may go off once. Any thread can ask for that, and a thread that
// calls NCCL does it between its groups.
#pragma once

#include "common/base/clock.h"
#include "common/model/gpu_timing.h"
#include "plugin/base/relaxed.h"

namespace ringside {

struct GpuTimingSwitch {
  Relaxed<bool> may_end;
  Relaxed<GpuTimingState> reason;  // kUnknown until someone asks
  // Read before the mask is changed, so every call that was recorded earlier has stamps. 0 until then.
  Relaxed<Ticks> ended_at;
  // `starting_group`: where NCCL keeps the handle of a group that has had no call yet; or null.
  void (*end)(void** starting_group) noexcept;

  void ask_to_end(GpuTimingState why) {
    if (may_end.get() && reason.get() == GpuTimingState::kUnknown) reason.set(why);
  }
  bool is_due() const { return may_end.get() && reason.get() != GpuTimingState::kUnknown; }
  bool had_ended_by(Ticks moment) const { return ended_at.get() != 0 && ended_at.get() <= moment; }
  // Otherwise they are on for the life of the process, or off.
  bool is_automatic() const { return may_end.get() || reason.get() != GpuTimingState::kUnknown; }
};

}  // namespace ringside
