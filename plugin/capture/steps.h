// The hot path: nine in ten callbacks are a proxy step's. Only a stop needs the thread's ring.
#pragma once

#include "plugin/capture/current.h"
#include "plugin/capture/recorder.h"

namespace ringside {

// Null if the handle is stale or not ours. Any value is safe to pass.
inline StepSlot* find_step(Capture& capture, Handle step) {
  if (handle::type_of(step) != HandleType::kStep)
    return nullptr;  // or it would fetch a cold slot to learn that
  StepSlot& slot = capture.slots[slot_of(step)].steps[lane_of(step)];
  return slot.handle.get() == step && step != 0 ? &slot : nullptr;
}

inline OpSlot* find_op(Capture& capture, Handle op) {
  OpSlot& slot = capture.slots[slot_of(op)];
  return slot.handle.get() == op && op != 0 ? &slot : nullptr;
}

inline void mark_once(Relaxed<Ticks>& moment) {
  if (moment.get() == 0) moment.set(read_ticks());
}

inline void note_bytes(StepSlot& step, const void* size) {
  if (size) step.bytes.set(static_cast<std::uint32_t>(*static_cast<const std::uint64_t*>(size)));
}

inline void publish_step(Capture& capture, Handle step, StepSlot& slot, Ticks now, Ticks end) {
  slot.handle.set(0);
  if (ThreadState* thread = current_thread(capture)) [[likely]]
    Recorder(capture, *thread).publish_step(capture.slots[slot_of(step)].handle.get(), slot, now, end);
}

// Whether `op` is open, and the lane of step `index` is free.
inline bool step_can_start(Capture& capture, Handle op, std::int32_t index) {
  const OpSlot* parent = find_op(capture, op);
  return parent && parent->steps[lane_of(static_cast<std::uint32_t>(index))].handle.get() == 0;
}

// `Quick` is for a steady cycle counter.
template <bool Quick = false>
[[gnu::always_inline]] inline Handle start_step(Capture& capture, Handle op, std::int32_t index) {
  OpSlot& parent = capture.slots[slot_of(op)];
  const std::uint32_t lane = lane_of(static_cast<std::uint32_t>(index));
  const Handle step =
      handle::make(capture.tag, HandleType::kStep, slot_id(parent.next_generation(), slot_of(op), lane));
  StepSlot& slot = parent.steps[lane];
  slot.first.set(0);
  slot.second.set(0);
  slot.end.set(0);
  slot.bytes.set(0);
  slot.index.set(index);
  slot.start.set(Quick ? parent.clock.get()->reuse_or_read(StepClock::kBeforeStart) : read_ticks());
  slot.handle.set(step);
  return step;
}

}  // namespace ringside
