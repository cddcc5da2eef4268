// The open proxy operations, and their steps.
#pragma once

#include <utility>

#include "common/model/step.h"
#include "plugin/join/queued_ops.h"

namespace ringside {

class Transfers {
 public:
  Transfers(JoinContext& context, Tasks& tasks) : context_(context), tasks_(tasks) {}

  void on_start(const Record& record);
  // A step that has ended goes to on_ended(its operation's handle and event, step, communicator), and any
  // other to the sink.
  template <typename OnEnded>
  void on_step(const Record& record, OnEnded on_ended);
  void on_end(const Record& record);

  // Gives up on operations whose end will never come, and makes room when slots run low.
  void sweep(Nanos now);
  // Ends a communicator's operations, or all if there is none, as unfinished.
  void abandon(Nanos now, std::optional<CommId> comm);
  void show_open(Nanos now, EventSink& sink);

  const Event* find(Handle op) const;
  // The oldest running operation that matches.
  const Event* find_stalled(const Stall& stall) const;
  bool running_in(CommId comm) const;
  bool any_in(const Window& window) const;
  bool empty() const { return ops_.empty() && queued_.empty(); }

 private:
  struct Op {
    Event event;  // until it ends, `start` is when the proxy took it
    Handle handle = 0;
    Task* task = nullptr;
    Nanos last_activity = 0;
    Nanos slot_gone_at = 0;
    Span last_on_wire{};   // of the step that ended last
    bool running = false;  // known to be, without a look at its slot
  };

  Op& open(Handle handle, const AnnouncedOp& announced);
  void give_up_ticket(Handle ticket, Nanos now, bool end_unseen);
  void sweep_tickets(Nanos now);
  Step step_of(const StepTimes& times, Nanos now) const;
  static void add_send(Op& op, Step& step, bool has_ended);
  static void add_receive(Op& op, Step& step, bool has_ended);
  static Event step_event(const Op& op, const Step& step, const StepTimes& times);
  // When it began to run; empty while it waits its turn.
  std::optional<Nanos> running_since(const Op& op) const;
  bool is_silent_collnet(const Op& op) const;
  // Shows its open steps, and returns the operation itself.
  Event unfinished(const Op& op, Nanos now, EventSink& sink);
  void give_up(Op& op, Nanos now, bool end_unseen);
  void finish(Op& op, const Event& event);
  bool end_will_not_come(Op& op, Nanos now) const;
  void make_room(Nanos now);

  JoinContext& context_;
  Tasks& tasks_;
  HandleTable<Op> ops_;
  QueuedOps queued_{tasks_};
  Nanos next_full_sweep_ = 0, next_ticket_sweep_ = 0;
};

[[gnu::always_inline]] inline Step Transfers::step_of(const StepTimes& times, Nanos now) const {
  const TickClock& clock = context_.clock;
  const Nanos start = clock.to_time(times.start);
  const Nanos end = std::max(start, times.end != 0 ? clock.to_time(times.end) : now);
  Step step{.start = start, .end = end, .bytes = times.bytes, .index = times.index};
  if (times.end != 0 && (times.first | times.second) == 0) [[unlikely]]
    return step;  // no state came, so there is no telling what it waited for
  const Nanos second = times.second ? std::min(std::max(clock.to_time(times.second), start), end) : end;
  const Nanos first = times.first ? std::min(std::max(clock.to_time(times.first), start), second) : second;
  step.early = first - start;
  step.middle = second - first;
  step.late = end - second;
  return step;
}

[[gnu::always_inline]] inline void Transfers::add_send(Op& op, Step& step, bool has_ended) {
  const Nanos ready = step.start + step.early, posted = ready + step.middle;
  const Span before = std::exchange(op.last_on_wire, {posted, posted + step.late});
  if (!before.empty()) {
    // The proxy looks for a step's data only once it has posted the step before.
    step.pause = std::max<Nanos>(ready - std::max(step.start, before.start), 0);
    step.overlap = std::clamp<Nanos>(before.end - posted, 0, step.late);
  }
  op.event.waits[kGpuWait] += step.early;
  op.event.waits[kCreditWait] += step.middle;
  op.event.waits[kWireWait] += step.late;
  Task* task = op.task;
  if (!task || !has_ended) return;
  task->last_activity = step.end;
  TaskFacts& facts = task->event.task_facts;
  if (facts.data_ready != 0 && ready >= facts.data_ready) return;
  // In a tree, a send that follows a receive passes its data on, and says nothing of this GPU.
  if (!is_tree(facts.algorithm) || !(task->channels_with_receives >> (op.event.channel & 63) & 1))
    facts.data_ready = ready;
}

[[gnu::always_inline]] inline void Transfers::add_receive(Op& op, Step& step, bool has_ended) {
  const Nanos delivered = step.start + step.early;
  const Span before = std::exchange(op.last_on_wire, {step.start, delivered});
  if (!before.empty()) step.overlap = std::clamp<Nanos>(before.end - step.start, 0, step.early);
  op.event.waits[kWireWait] += step.early;
  op.event.waits[kFlushWait] += step.middle;
  op.event.waits[kGpuWait] += step.late;
  Task* task = op.task;
  if (!task || !has_ended) return;
  task->last_activity = step.end;
  task->channels_with_receives |= std::uint64_t{1} << (op.event.channel & 63);
  task->first_delivery = std::min(task->first_delivery, delivered);
  // With the LL protocols the GPU can see the data before the proxy does.
  const bool is_simple = task->event.task_facts.protocol == Name::kSimple;
  const Nanos ended_after = is_simple ? delivered : step.start;
  task->last_delivery = std::max(task->last_delivery, ended_after);
  if (op.event.channel == 0) task->last_delivery_on_channel_0 = ended_after;
}

template <typename OnEnded>
[[gnu::always_inline]] inline void Transfers::on_step(const Record& record, OnEnded on_ended) {
  Op* op = ops_.find(record.handle);
  if (!op) [[unlikely]] {
    context_.capture.losses.no_parent.add(1);
    return;
  }
  const bool has_ended = record.step.end != 0;
  Step step = step_of(record.step, has_ended ? 0 : context_.time_of(record));
  op->event.has(flag::kSend) ? add_send(*op, step, has_ended) : add_receive(*op, step, has_ended);
  op->running = true;
  op->event.bytes += step.bytes;
  CommState& comm = context_.comms[op->event.comm];
  comm.last_progress = op->last_activity = step.end;
  if (has_ended) [[likely]] {
    on_ended(record.handle, op->event, step, comm.info);
  } else {
    context_.sink.on_event(step_event(*op, Step(step), record.step), comm.info);
  }
}

}  // namespace ringside
