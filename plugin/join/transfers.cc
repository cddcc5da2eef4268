#include "plugin/join/transfers.h"

#include <bit>
#include <tuple>

#include "plugin/capture/steps.h"
#include "plugin/join/siblings.h"

namespace ringside {
namespace {

constexpr std::size_t kFewOps = 512;

// From NCCL 2.27 these start proxy operations that never report progress or an end.
bool uses_collnet(const Task& task) {
  const Name algorithm = task.event.task_facts.algorithm;
  return algorithm == Name::kCollnetChain || algorithm == Name::kCollnetDirect || algorithm == Name::kNvls;
}

}  // namespace

void Transfers::on_start(const Record& record) {
  AnnouncedOp announced{record.op, context_.time_of(record), record.comm, record.channel, record.flags};
  if (announced.is_foreign())
    announced.comm = own_comm_for(std::bit_cast<clue::SiblingsComm>(record.comm), context_.comms);
  if (handle::type_of(record.handle) == HandleType::kTicket) [[unlikely]] {
    queued_.add(record.handle, announced);
  } else if (record.flags & record_flag::kFromTicket) [[unlikely]] {
    if (const auto queued = queued_.take(record.op.parent))
      open(record.handle, *queued).last_activity = announced.time;
  } else {
    open(record.handle, announced);
  }
}

Transfers::Op& Transfers::open(Handle handle, const AnnouncedOp& announced) {
  const auto [op, is_new] = ops_.try_emplace(handle);
  if (!is_new) return op;
  op.handle = handle;
  op.running = announced.flags & record_flag::kBegunAtStart;
  Event& event = op.event;
  event.kind = Kind::kProxyOp;
  event.source = Source::kProxy;
  event.comm = announced.comm;
  event.rank = announced.start.rank;
  event.peer = announced.start.peer;
  event.channel = announced.channel;
  event.origin = event.start = op.last_activity = announced.time;
  event.transfer = {0, announced.start.steps, announced.start.pid};
  if (announced.flags & record_flag::kSend) event.flags |= flag::kSend;
  if (announced.is_foreign()) {
    event.flags |= flag::kForeign;
    adopt_for_sibling(event, announced.start.parent, context_.comms[event.comm]);
    return op;
  }
  op.task = tasks_.adopt(event, announced.start.parent);
  if (!op.task) return op;
  if (op.task->open_ops++ == 0 && !uses_collnet(*op.task))
    context_.comms[event.comm].routes[op.task->route()].has_proxy_ops = true;
  op.task->last_activity = std::max(op.task->last_activity, announced.time);
  return op;
}

Event Transfers::step_event(const Op& op, const Step& step, const StepTimes& times) {
  Event event = step.event(op.event);
  if (times.end != 0) return event;
  event.flags |= flag::kUnfinished;
  event.waiting_for = waits_of_step(event.has(flag::kSend))[times.second ? 2 : times.first ? 1 : 0];
  return event;
}

void Transfers::on_end(const Record& record) {
  Op* op = ops_.find(record.handle);
  if (!op) return;
  Event event = op->event;
  if (record.op_begun != 0) event.start = std::max(event.start, context_.clock.to_time(record.op_begun));
  event.transfer.queued = event.start - op->event.start;
  event.end = std::max(event.start, context_.time_of(record));
  CommState& comm = context_.comms[event.comm];
  comm.last_progress = event.end;
  if (Task* task = op->task) {
    ++task->ended_ops;
    task->proxy.cover(event.start, event.end);
    task->last_activity = event.end;
    comm.progressed_plan = std::max(comm.progressed_plan, task->plan);
  }
  finish(*op, event);
}

void Transfers::finish(Op& op, const Event& event) {
  if (op.task) {
    --op.task->open_ops;
    for (unsigned wait = 0; wait < kTimedWaits; ++wait) op.task->event.waits[wait] += event.waits[wait];
  }
  context_.emit(event);
  ops_.erase(op.handle);
}

std::optional<Nanos> Transfers::running_since(const Op& op) const {
  const OpSlot* slot = find_op(context_.capture, op.handle);
  if (const Ticks begun = slot ? slot->begun.get() : 0)
    return std::max(op.event.start, context_.clock.to_time(begun));
  const auto is_open = [](const StepSlot& step) { return step.handle.get() != 0; };
  if (op.running || (slot && std::ranges::any_of(slot->steps, is_open))) return op.event.start;
  return std::nullopt;
}

bool Transfers::is_silent_collnet(const Op& op) const {
  return op.task && uses_collnet(*op.task) && !running_since(op);
}

Event Transfers::unfinished(const Op& op, Nanos now, EventSink& sink) {
  Event event = op.event;
  event.flags |= flag::kUnfinished;
  const std::optional<Nanos> running = running_since(op);
  event.start = running.value_or(event.start);
  event.transfer.queued = event.start - op.event.start;
  event.end = std::max(event.start, now);
  event.waiting_for = running ? kUnknownWait : kQueueWait;

  std::int32_t oldest = std::numeric_limits<std::int32_t>::max();
  for (const StepSlot& lane : context_.capture.slots[slot_of(op.handle)].steps) {
    const Handle handle = lane.handle.get();
    const StepTimes times = lane.times();
    if (handle == 0 || lane.handle.get() != handle || !find_op(context_.capture, op.handle)) continue;
    const Event step = step_event(op, step_of(times, now), times);
    context_.emit(step, sink);
    event.end = std::max(event.end, step.end);
    if (!step.has(flag::kUnfinished) || times.index > oldest) continue;
    oldest = times.index;
    event.waiting_for = step.waiting_for;
  }
  if (Task* task = op.task) {
    if (running) task->proxy.cover(event.start, event.start);
    // A wait on another rank says more than one on our own GPU, which may only be passing it on.
    const auto rank = [](Wait wait) {
      return wait == kUnknownWait ? 0 : wait == kQueueWait ? 1 : wait == kGpuWait ? 2 : 3;
    };
    if (rank(event.waiting_for) > rank(task->event.waiting_for)) task->event.waiting_for = event.waiting_for;
  }
  return event;
}

void Transfers::give_up(Op& op, Nanos now, bool end_unseen) {
  Event event = unfinished(op, now, context_.sink);
  if (context_.capture.slots[slot_of(op.handle)].close(op.handle))
    context_.capture.free_slots.give(slot_of(op.handle));
  if (end_unseen) {
    event.flags |= flag::kEndUnseen;
    event.end = std::max(event.start, op.last_activity);
    event.waiting_for = kUnknownWait;
  }
  if (Task* task = op.task) {
    if (!end_unseen) task->event.flags |= flag::kUnfinished;
    if (end_unseen && op.running) task->event.flags |= flag::kPartial;
  }
  finish(op, event);
}

bool Transfers::end_will_not_come(Op& op, Nanos now) const {
  if (now - op.last_activity < kQuietWhenLikely) return false;
  if (find_op(context_.capture, op.handle)) return is_silent_collnet(op);
  // It has ended. Its record is on the way, unless that was dropped.
  if (op.slot_gone_at == 0) op.slot_gone_at = context_.clock.to_time(read_ticks());
  return now - op.slot_gone_at > kQuietWhenLikely && context_.lost_since(op.event.start);
}

void Transfers::sweep(Nanos now) {
  // A host that runs ahead has thousands open.
  if (ops_.size() < kFewOps || now >= next_full_sweep_) {
    next_full_sweep_ = now + kQuietWhenLikely;
    for (auto next = ops_.begin(); next != ops_.end();) {
      Op& op = (next++)->second;
      if (end_will_not_come(op, now)) give_up(op, now, /*end_unseen=*/true);
    }
  }
  if (ops_.size() > kOpSlots * 7 / 8) make_room(now);
  if (now >= next_ticket_sweep_ && !queued_.empty()) sweep_tickets(now);
}

void Transfers::give_up_ticket(Handle ticket, Nanos now, bool end_unseen) {
  context_.capture.free_ticket(ticket);
  if (const auto queued = queued_.take(ticket)) give_up(open(ticket, *queued), now, end_unseen);
}

void Transfers::sweep_tickets(Nanos now) {
  next_ticket_sweep_ = now + kQuietWhenUnsure;
  queued_.for_each([&](Handle ticket, AnnouncedOp& op) {
    const bool is_gone = !context_.capture.find_ticket(ticket);
    // The record of its beginning is on the way, unless that was dropped.
    const bool is_lost = std::exchange(op.ticket_was_gone, is_gone) && context_.lost_since(op.time);
    Task* task = tasks_.find(op.own_task());
    const bool is_silent = task && uses_collnet(*task) && now - op.time >= kQuietWhenLikely;
    // Kernels run in order, so it will never begin.
    const bool is_overtaken =
        task && context_.comms[op.comm].progressed_plan > task->plan && now - op.time >= kGpuBacklog;
    if (is_lost && task) task->event.flags |= flag::kPartial;
    if (is_lost || is_silent || is_overtaken) give_up_ticket(ticket, now, /*end_unseen=*/true);
  });
}

// The newest go first, and those that never ran before the running: the oldest explain a hang.
void Transfers::make_room(Nanos now) {
  std::vector<std::tuple<bool, Nanos, Op*>> quiet;
  for (auto& [handle, op] : ops_)
    if (now - op.last_activity >= kQuietWhenUnsure && find_op(context_.capture, handle))
      quiet.emplace_back(running_since(op).has_value(), -op.event.start, &op);
  std::ranges::sort(quiet);
  for (const auto& [running, order, op] : quiet) {
    if (ops_.size() <= kOpSlots * 3 / 4) break;
    context_.capture.losses.no_slot.add(1);
    if (op->task) op->task->event.flags |= flag::kPartial;
    give_up(*op, now, /*end_unseen=*/true);
  }
}

void Transfers::abandon(Nanos now, std::optional<CommId> comm) {
  // NCCL never stops a sibling's operations after an abort, and those of no known communicator would stay.
  const auto ends = [&](CommId own) { return !comm || own == *comm || own == 0; };
  for (auto next = ops_.begin(); next != ops_.end();) {
    Op& op = (next++)->second;
    if (ends(op.event.comm)) give_up(op, now, is_silent_collnet(op));
  }
  queued_.for_each([&](Handle ticket, const AnnouncedOp& op) {
    if (ends(op.comm)) give_up_ticket(ticket, now, /*end_unseen=*/false);
  });
}

void Transfers::show_open(Nanos now, EventSink& sink) {
  for (const auto& [handle, op] : ops_)
    if (op.task) op.task->event.waiting_for = kUnknownWait;
  for (const auto& [handle, op] : ops_) context_.emit(unfinished(op, now, sink), sink);
}

const Event* Transfers::find(Handle op) const {
  const Op* found = ops_.find(op);
  return found ? &found->event : nullptr;
}

const Event* Transfers::find_stalled(const Stall& stall) const {
  const Event* oldest = nullptr;
  for (const auto& [handle, op] : ops_) {
    if (oldest && oldest->origin <= op.event.origin) continue;
    const CommState& comm = context_.comms[op.event.comm];
    if (!find_op(context_.capture, handle) || comm.info.closed) continue;
    const Nanos last_activity = std::max(
        {op.last_activity, op.task ? op.task->last_activity : 0, running_since(op).value_or(kForever)});
    if (stall.matches(last_activity, comm)) oldest = &op.event;
  }
  return oldest;
}

bool Transfers::running_in(CommId comm) const {
  return std::ranges::any_of(ops_, [&](const auto& entry) {
    const Op& op = entry.second;
    return op.event.comm == comm && !is_silent_collnet(op);
  });
}

bool Transfers::any_in(const Window& window) const {
  return std::ranges::any_of(ops_, [&](const auto& entry) { return window.holds(entry.second.event); });
}

}  // namespace ringside
