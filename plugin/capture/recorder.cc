#include "plugin/capture/recorder.h"

#include <utility>

namespace ringside {

void Recorder::identify(CommId comm, const CommIdentity& identity) {
  write(RecordType::kCommIdentity, read_ticks(), 0, [&](Record& record) {
    record.comm = comm;
    record.identity = identity;
  });
}

[[gnu::always_inline]] inline bool Recorder::write_op_start(Handle event, CommId comm, const OpStart& op,
                                                            std::uint8_t channel, std::uint8_t flags) {
  return write(RecordType::kOpStart, read_ticks(), event, [&](Record& record) {
    record.comm = comm;
    record.flags = flags;
    record.channel = channel;
    record.op = op;
  });
}

Handle Recorder::start_op(CommId comm, const OpStart& op, std::uint8_t channel, std::uint8_t flags) {
  const bool takes_ticket = capture_.free_slots.in_use() > static_cast<std::int32_t>(kOpSlots / 2) &&
                            !(flags & record_flag::kBegunAtStart);
  if (const std::uint32_t index = takes_ticket ? capture_.free_tickets.take() : kNoIndex; index != kNoIndex)
      [[unlikely]] {
    const Handle ticket =
        handle::make(capture_.tag, HandleType::kTicket, ++thread_.serial << kTicketBits | index);
    capture_.tickets[index].op.set(0);
    capture_.tickets[index].handle.set(ticket);
    if (write_op_start(ticket, comm, op, channel, flags)) return ticket;
    capture_.free_ticket(ticket);
  }
  return start_op_in_slot(comm, op, channel, flags);
}

Handle Recorder::op_of_ticket(Handle ticket) {
  Ticket* found = capture_.find_ticket(ticket);
  if (!found) return 0;
  if (found->op.get() == 0)
    found->op.set(start_op_in_slot(0, {.parent = ticket}, 0, record_flag::kFromTicket));
  return found->op.get();
}

[[gnu::always_inline]] inline Handle Recorder::start_op_in_slot(CommId comm, const OpStart& op,
                                                                std::uint8_t channel, std::uint8_t flags) {
  // A handle that matches no slot, unlike 0, makes every NCCL send the steps, which can then be counted.
  const Handle lost = handle::make(capture_.tag, HandleType::kOp, slot_id(0, 0, 1));
  const std::uint32_t index = take_slot();
  if (index == kNoIndex) {
    lose_event(capture_.losses.no_slot);
    return lost;
  }
  OpSlot& slot = capture_.slots[index];
  const Handle event = handle::make(capture_.tag, HandleType::kOp, slot_id(slot.next_generation(), index, 0));
  slot.begun.set(0);
  slot.clock.set(&thread_.clock);
  thread_.clock.forget();
  thread_.clock.set_longest(capture_.longest_gap.get());
  slot.total_known.set(false);
#pragma GCC unroll 8
  for (StepSlot& step : slot.steps) step.handle.set(0);
  slot.handle.set(event);
  if (write_op_start(event, comm, op, channel, flags)) return event;
  if (slot.close(event)) give_slot(index);
  lose_event(capture_.losses.ring_full);
  return lost;
}

[[gnu::noinline]] void Recorder::publish_open_steps(Handle op, Ticks now, bool have_ended) {
  for (StepSlot& step : capture_.slots[slot_of(op)].steps) {
    if (step.handle.get() == 0) continue;
    step.handle.set(0);
    const Ticks end = step.end.get();
    publish_step(op, step, now, end == 0 && have_ended ? now : end);
  }
}

void Recorder::stop_op(Handle op, bool steps_have_ended) {
  if (handle::type_of(op) == HandleType::kTicket) [[unlikely]] {
    const Handle ticket = std::exchange(op, op_of_ticket(op));
    capture_.free_ticket(ticket);
  }
  OpSlot& slot = capture_.slots[slot_of(op)];
  if (op == 0 || !slot.close(op)) {
    capture_.losses.stale_handles.add(1);
    return;
  }
  const bool follows_its_step = kCycleCounterIsSteady && thread_.clock.last() == slot.last_step_end.get();
  const Ticks now = follows_its_step ? thread_.clock.reuse_or_read(StepClock::kBeforeOpEnd) : read_ticks();
  Handle any_step = 0;
#pragma GCC unroll 8
  for (const StepSlot& step : slot.steps) any_step |= step.handle.get();
  if (any_step != 0) [[unlikely]]
    publish_open_steps(op, now, steps_have_ended);
  if (!write(RecordType::kOpEnd, now, op, [&](Record& record) { record.op_begun = slot.begun.get(); }))
    lose_record();
  give_slot(slot_of(op));
}

Handle Recorder::start_detail(CommId comm, EventSet kind, const DetailStart& detail, std::uint8_t channel) {
  const Handle event = show(next_handle(HandleType::kDetail) | own_marks(), comm, kind, detail, channel);
  return event & handle::kShown ? event : 0;
}

Handle Recorder::write_detail(Handle event, CommId comm, const DetailStart& detail, std::uint8_t channel) {
  const Handle shown = event | handle::kShown;
  const bool written = write(RecordType::kDetailStart, read_ticks(), shown, [&](Record& record) {
    record.comm = comm;
    record.channel = channel;
    record.detail = detail;
  });
  if (!written) capture_.losses.ring_full.add(1);
  return written ? shown : event;
}

// Up to NCCL 2.26 every spin of the proxy makes one of these, so only those with a state are recorded.
Handle Recorder::start_proxy_ctrl(CommId comm) {
  if (!capture_.wants(events::kProxyCtrl)) return 0;
  thread_.ctrl_comm = comm;
  return thread_.silent_ctrl = next_handle(HandleType::kProxyCtrl);
}

void Recorder::report_ctrl_state(Handle ctrl, Name state) {
  if (ctrl != thread_.silent_ctrl) return;
  thread_.silent_ctrl = 0;
  thread_.shown_ctrl =
      show(ctrl, thread_.ctrl_comm, events::kProxyCtrl, {.kind = Kind::kProxyCtrl, .label = state});
}

void Recorder::report_ctrl_value(Handle ctrl, std::uint64_t value) {
  if ((ctrl | handle::kShown) == thread_.shown_ctrl) report_value(thread_.shown_ctrl, value);
}

void Recorder::flush_value() {
  const auto fill = [&](Record& record) { record.value = thread_.value; };
  if (!write(RecordType::kValue, read_ticks(), thread_.value_owner, fill)) lose_record();
}

void Recorder::stop(Handle event) {
  if (event == thread_.open_api_group.get()) thread_.open_api_group.set(0);
  if ((event | handle::kShown) == thread_.shown_ctrl) event = thread_.shown_ctrl;
  if (event & handle::kShown) stop_shown(event);
}

void Recorder::annotate(RecordType type, std::uint32_t number, std::string_view name) {
  const Ticks now = read_ticks();
  const Handle event = next_handle(HandleType::kDetail);
  bool written = true;
  for (std::size_t at = 0; written && at < name.size(); at += sizeof(Record::text)) {
    written = write(RecordType::kText, now, event, [&](Record& record) {
      record.text = {};
      name.copy(record.text.data(), record.text.size(), at);
    });
  }
  written = written && write(type, now, event, [&](Record& record) {
              record.annotation = {thread_.thread_id.get(), number, static_cast<std::uint32_t>(name.size())};
            });
  if (!written) capture_.losses.ring_full.add(1);
}

void Recorder::note_launch(std::uint32_t launch) {
  write(RecordType::kLaunch, read_ticks(), next_handle(HandleType::kDetail),
        [&](Record& record) { record.value = launch; });
}

void Recorder::tie_to_step(Handle post, const FabricTie& tie) {
  write(RecordType::kFabricTie, read_ticks(), post, [&](Record& record) { record.tie = tie; });
}

void Recorder::close_fabric_endpoint(std::uint32_t endpoint) {
  const Ticks now = read_ticks();
  if (!write_fabric(RecordType::kFabricClose, now, 0, endpoint, 0, [](FabricRecord&) {}))
    capture_.losses.last_completion.set(now);
}

void Recorder::lose_event(Relaxed<std::uint64_t>& cause) {
  cause.add(1);
  lose_record();
}

void Recorder::lose_record() { capture_.losses.last_structural.set(read_ticks()); }

std::uint32_t Recorder::take_slot() {
  if (thread_.spare_slot_count > 0) return thread_.spare_slots[--thread_.spare_slot_count];
  return capture_.free_slots.take();
}

void Recorder::give_slot(std::uint32_t slot) {
  // With many threads, spares would add up to the whole pool.
  const bool pool_is_low = capture_.free_slots.in_use() > static_cast<std::int32_t>(kOpSlots / 4);
  if (thread_.spare_slot_count < (pool_is_low ? 2 : thread_.spare_slots.size()))
    thread_.spare_slots[thread_.spare_slot_count++] = slot;
  else
    capture_.free_slots.give(slot);
}

}  // namespace ringside
