// Where an open proxy operation keeps its steps, so that a step's five callbacks make one record, and so
// that the collector can see what a stuck operation waits for.
//
// NCCL drives an operation from one thread. Every field is atomic all the same: the collector reads them
// at any time, and a stale handle must do no worse than spoil a number.
#pragma once

#include "plugin/base/relaxed.h"
#include "plugin/capture/record.h"
#include "plugin/capture/step_clock.h"

namespace ringside {

constexpr unsigned kOpSlotBits = 14, kLaneBits = 3;
constexpr std::uint32_t kOpSlots = 1 << kOpSlotBits;
// NCCL overlaps at most this many steps, and so files step n under n % 8, as we do.
constexpr std::uint32_t kLanes = 1 << kLaneBits;

// The ids of both kinds of handle are | generation | slot | lane |.
constexpr std::uint32_t slot_of(Handle handle) { return (handle >> kLaneBits) % kOpSlots; }
constexpr std::uint32_t lane_of(std::uint64_t handle_or_step) { return handle_or_step % kLanes; }
constexpr std::uint64_t slot_id(std::uint64_t generation, std::uint32_t slot, std::uint32_t lane) {
  return (generation << kOpSlotBits | slot) << kLaneBits | lane;
}

struct StepSlot {
  Relaxed<Handle> handle;  // 0 when there is no step to publish
  Relaxed<Ticks> start, first, second, end;
  Relaxed<std::uint32_t> bytes;
  Relaxed<std::int32_t> index;

  StepTimes times() const {
    return {start.get(), first.get(), second.get(), end.get(), bytes.get(), index.get()};
  }
};

struct alignas(64) OpSlot {
  Relaxed<Handle> handle;  // whoever swaps this to 0 frees the slot
  Relaxed<Ticks> begun, last_step_end;
  Relaxed<StepClock*> clock;  // of the thread that started it
  Relaxed<std::uint32_t> generation;
  // ABI v1 to v3 report a running total of bytes on the operation.
  Relaxed<std::uint64_t> total_bytes;
  Relaxed<bool> total_known;
  Relaxed<std::uint8_t> last_sized_lane;

  std::array<StepSlot, kLanes> steps;

  // Wraps after two million events in one slot, long after NCCL has forgotten the handle.
  std::uint32_t next_generation() {
    const std::uint32_t next = generation.get() + 1;
    generation.set(next);
    return next;
  }

  // True for exactly one caller, who must then free the slot. Relaxed: the pool orders what follows.
  bool close(Handle op) { return handle.ordered().compare_exchange_strong(op, 0, std::memory_order_relaxed); }
};

}  // namespace ringside
