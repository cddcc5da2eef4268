// All the memory that callbacks write. It is one fixed mapping, touched only as far as it is used.
#pragma once

#include <memory>

#include "common/base/event_set.h"
#include "plugin/capture/gpu_timing_switch.h"
#include "plugin/capture/op_slot.h"
#include "plugin/capture/ring.h"
#include "plugin/capture/ticket.h"

namespace ringside {

// One thread's side of the capture. When the thread exits, the next new thread carries on with it.
struct alignas(128) ThreadState {
  std::array<Ring, kStages> rings;  // the one line that the collector keeps reading

  StepClock clock;
  std::uint64_t serial;
  std::uint32_t index;
  Relaxed<std::int32_t> thread_id;
  std::uint32_t range_depth, leave_out_depth;
  Relaxed<Handle> open_api_group;
  Relaxed<Handle> last_p2p_group;  // the latest that had a send or receive

  Handle kernel_task;
  Ticks kernel_ticks;  // when its first kernel started

  // NCCL reports a stamp just before the stop, so the two can share a record.
  Handle value_owner;
  std::uint64_t value;

  // A ProxyCtrl event that has had no state yet, and so no record.
  Handle silent_ctrl;
  CommId ctrl_comm;
  Handle shown_ctrl;

  Handle posting_step;  // the one that the thread is handing to libfabric, or 0
  bool serves_nccl;     // it has had such a step
  bool in_fabric_call;

  // Keeps busy threads off the shared pool.
  std::uint32_t spare_slot_count;
  std::array<std::uint16_t, 32> spare_slots;
};

struct alignas(128) Losses {
  Relaxed<std::uint64_t> ring_full, no_slot, no_parent;
  Relaxed<std::uint64_t> stale_handles;
  // When a record other than a step was last lost, which casts doubt on whatever was open then.
  Relaxed<Ticks> last_structural;
  Relaxed<Ticks> last_task;        // and when a task was, whose call must then not be reported in its place
  Relaxed<Ticks> last_completion;  // and when one of libfabric's was

  std::uint64_t dropped_events() const { return ring_full.get() + no_slot.get() + no_parent.get(); }
};

// All zeroes, but for the first two fields, is the starting state.
struct Capture {
  Handle tag;
  std::int32_t pid;
  Relaxed<EventSet> wanted;
  Relaxed<std::uint32_t> training_step;
  Relaxed<Ticks> longest_gap;  // StepClock::kLongestGap; 0 until the collector knows the rate
  GpuTimingSwitch gpu_timing;

  Losses losses;
  IndexPool<kMaxThreads> free_threads;
  IndexPool<kOpSlots> free_slots;
  PagePool pool;
  std::array<ThreadState, kMaxThreads> threads;
  std::array<OpSlot, kOpSlots> slots;
  IndexPool<kTickets> free_tickets;
  std::array<Ticket, kTickets> tickets;

  // Null if every thread state is in use.
  ThreadState* attach_thread(std::int32_t thread_id);
  void detach_thread(ThreadState& thread);
  bool has_open_p2p_group() const;

  bool owns(Handle value, HandleType type) const { return handle::is(value, tag, type); }
  bool wants(EventSet any) const { return wanted.get() & any; }

  // Null if the handle is stale or not ours.
  Ticket* find_ticket(Handle ticket) {
    if (!owns(ticket, HandleType::kTicket)) return nullptr;
    Ticket& found = tickets[index_of_ticket(ticket)];
    return found.handle.get() == ticket ? &found : nullptr;
  }
  void free_ticket(Handle ticket) {
    if (tickets[index_of_ticket(ticket)].close(ticket)) free_tickets.give(index_of_ticket(ticket));
  }
};

struct CaptureUnmapper {
  void operator()(Capture* capture) const;
};
using CapturePtr = std::unique_ptr<Capture, CaptureUnmapper>;

// Throws std::bad_alloc.
CapturePtr make_capture(std::uint64_t random);

}  // namespace ringside
