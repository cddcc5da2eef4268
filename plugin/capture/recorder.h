// Turns a thread's calls into records. No method takes a lock, allocates or makes a system call.
#pragma once

#include <string_view>

#include "plugin/capture/capture.h"
#include "plugin/capture/clues.h"

namespace ringside {

struct TaskStart {
  TaskRecord task{};  // the recorder fills in `plan` and `training_step`
  Handle plan = 0;
  std::uint8_t flags = 0;
  std::uint8_t channels = 0;
  TaskExtras extras{};
};

// `Quick` is for a thread that came from quick_thread(): it leaves out every call to slow code.
class Recorder {
 public:
  Recorder(Capture& capture, ThreadState& thread) : capture_(capture), thread_(thread) {}

  // Host side. These never return 0: NCCL numbers graph replays differently on a rank that does.
  Handle start_api_group(CommId comm, bool captured, int depth);
  Handle start_call(CommId comm, const TaskStart& call, bool captured);
  Handle start_plan(CommId comm);
  Handle start_task(CommId comm, const TaskStart& start);
  void identify(CommId comm, const CommIdentity& identity);

  // These return 0 for an event that is not recorded.
  Handle start_op(CommId comm, const OpStart& op, std::uint8_t channel, std::uint8_t flags);
  // The handle that a ticket's operation has in its slot. It gets one now if it has none.
  Handle op_of_ticket(Handle ticket);
  template <bool Quick = false>
  [[gnu::always_inline]] Handle start_kernel(CommId comm, Handle task, std::uint8_t channel,
                                             std::uint64_t stamp, std::uint8_t flags) {
    const Handle kernel = next_handle(HandleType::kKernel) | handle::kShown;
    // A task's channels start together, and the stamps tell them apart, so one look at the clock will do.
    if (task != thread_.kernel_task || task == 0 || (flags & record_flag::kNoStamps)) {
      thread_.kernel_task = task;
      thread_.kernel_ticks = now<Quick>();
    }
    const bool written =
        write<Quick>(RecordType::kKernelStart, thread_.kernel_ticks, kernel, [&](Record& record) {
          record.comm = comm;
          record.flags = flags;
          record.channel = channel;
          record.detail.parent = task;
          record.detail.values[0] = static_cast<std::int64_t>(stamp);
        });
    if (written) return kernel;
    lose_event(capture_.losses.ring_full);
    return 0;
  }
  Handle start_detail(CommId comm, EventSet kind, const DetailStart& detail, std::uint8_t channel = 0);
  Handle start_proxy_ctrl(CommId comm);

  // These two are for events that are shown.
  void report_value(Handle event, std::uint64_t value) {
    if (thread_.value_owner != 0 && thread_.value_owner != event) [[unlikely]]
      flush_value();
    thread_.value_owner = event;
    thread_.value = value;
  }
  template <bool Quick = false>
  [[gnu::always_inline]] void stop_shown(Handle event) {
    const bool has_value = thread_.value_owner == event;
    if (has_value) thread_.value_owner = 0;
    const auto fill = [&](Record& record) { record.value = has_value ? thread_.value : 0; };
    if (!write<Quick>(RecordType::kStop, now<Quick>(), event, fill)) lose_record();
  }

  void report_ctrl_value(Handle ctrl, std::uint64_t value);
  void report_ctrl_state(Handle ctrl, Name state);
  // Ends anything but a step or a proxy operation.
  void stop(Handle event);
  // `steps_have_ended`: NCCL may have omitted their stops, as up to ABI v3.
  void stop_op(Handle op, bool steps_have_ended);

  // An end of 0 means that the step is unfinished.
  template <bool Quick = false>
  [[gnu::always_inline]] void publish_step(Handle op, const StepSlot& step, Ticks now, Ticks end) {
    const bool written = write<Quick>(RecordType::kStep, now, op, [&](Record& record) {
      record.step = {step.start.get(), step.first.get(), step.second.get(), end,
                     step.bytes.get(), step.index.get()};
    });
    if (!written) [[unlikely]]
      capture_.losses.ring_full.add(1);
  }

  void annotate(RecordType type, std::uint32_t number, std::string_view name = {});
  void note_launch(std::uint32_t launch);

  // These take fill(FabricRecord&), as a copy of what was just written would stall the core.
  template <typename Fill>
  [[gnu::always_inline]] Handle post_on_fabric(Ticks began, std::uint32_t endpoint, std::uint8_t flags,
                                               Fill fill) {
    const Handle event = next_handle(HandleType::kDetail);
    if (!write_fabric(RecordType::kFabricPost, began, event, endpoint, flags, fill))
      capture_.losses.ring_full.add(1);
    return event;
  }
  template <typename Fill>
  [[gnu::always_inline]] void complete_on_fabric(Ticks now, std::uint8_t flags, Fill fill) {
    if (write_fabric(RecordType::kFabricCompletion, now, 0, 0, flags, fill)) return;
    capture_.losses.ring_full.add(1);
    capture_.losses.last_completion.set(now);
  }
  void tie_to_step(Handle post, const FabricTie& tie);
  void close_fabric_endpoint(std::uint32_t endpoint);

 private:
  template <bool Quick>
  static Ticks now() {
    return Quick ? read_cycle_counter() : read_ticks();
  }

  template <bool Quick = false, typename Fill>
  [[gnu::always_inline]] bool write(RecordType type, Ticks now, Handle event, Fill fill) {
    Ring& ring = thread_.rings[stage_of(type)];
    if (!Quick && !ring.make_room(capture_.pool, page_limit(type))) [[unlikely]]
      return false;
    Record& record = ring.reserve(capture_.pool);
    record.ticks = now;
    record.handle = event;
    record.type = type;
    fill(record);
    ring.commit();
    return true;
  }

  template <typename Fill>
  [[gnu::always_inline]] bool write_fabric(RecordType type, Ticks now, Handle event, std::uint32_t endpoint,
                                           std::uint8_t flags, Fill fill) {
    return write(type, now, event, [&](Record& record) {
      record.comm = endpoint;
      record.flags = flags;
      fill(record.fabric);
    });
  }

  std::uint64_t next_id() { return ++thread_.serial << kThreadBits | thread_.index; }
  Handle next_handle(HandleType type) { return handle::make(capture_.tag, type, next_id()); }
  Handle own_marks() const { return thread_.leave_out_depth > 0 ? handle::kLeftOut : 0; }
  // Adds kShown to the handle if details of this kind are wanted and there was room.
  [[gnu::always_inline]] Handle show(Handle event, CommId comm, EventSet kind, const DetailStart& detail,
                                     std::uint8_t channel = 0) {
    if (!capture_.wants(kind)) [[likely]]
      return event;
    return write_detail(event, comm, DetailStart(detail),
                        channel);  // the copy keeps the common case in registers
  }
  Handle write_detail(Handle event, CommId comm, const DetailStart& detail, std::uint8_t channel);
  bool write_task(RecordType type, Handle event, CommId comm, const TaskStart& start);
  Handle start_op_in_slot(CommId comm, const OpStart& op, std::uint8_t channel, std::uint8_t flags);
  bool write_op_start(Handle event, CommId comm, const OpStart& op, std::uint8_t channel, std::uint8_t flags);
  void publish_open_steps(Handle op, Ticks now, bool have_ended);
  void lose_event(Relaxed<std::uint64_t>& cause);
  void lose_record();
  void flush_value();
  std::uint32_t take_slot();
  void give_slot(std::uint32_t slot);

  Capture& capture_;
  ThreadState& thread_;
};

[[gnu::always_inline]] inline Handle Recorder::start_api_group(CommId comm, bool captured, int depth) {
  const Handle group = show(next_handle(HandleType::kApiGroup) | own_marks(), comm, events::kApi,
                            {.values = {depth, captured}, .kind = Kind::kGroupApi});
  thread_.open_api_group.set(group);
  return group;
}

[[gnu::always_inline]] inline Handle Recorder::start_call(CommId comm, const TaskStart& call, bool captured) {
  const Handle marks = own_marks() | (captured ? handle::kCaptured : 0);
  const Handle event = show(next_handle(HandleType::kCall) | marks, comm, events::kApi,
                            {.values = {static_cast<std::int64_t>(call.task.count), captured},
                             .kind = Kind::kCallApi,
                             .label = call.task.function});
  if (call.flags & record_flag::kP2p) thread_.last_p2p_group.set(thread_.open_api_group.get());
  if (captured) [[unlikely]]
    capture_.gpu_timing.ask_to_end(GpuTimingState::kGraphs);
  if (call.task.function == Name::kBroadcast) capture_.gpu_timing.note_broadcast(comm);
  // Other calls are followed by their task, which is what counts.
  if (!write_task(RecordType::kCall, event, comm, call) && call.task.function == Name::kBroadcast)
    lose_event(capture_.losses.ring_full);
  return event;
}

[[gnu::always_inline]] inline Handle Recorder::start_plan(CommId comm) {
  return show(next_handle(HandleType::kPlan) | own_marks(), comm, events::kGroup, {.kind = Kind::kPlan});
}

[[gnu::always_inline]] inline Handle Recorder::start_task(CommId comm, const TaskStart& start) {
  // The launching thread may not be the caller, so the call's marks win.
  const Handle marks = capture_.owns(start.task.parent, HandleType::kCall)
                           ? start.task.parent & (handle::kLeftOut | handle::kCaptured)
                           : own_marks();
  const Handle tag = clue::tag_of_task(start.task.function, start.task.seq);
  const Handle task = handle::make(tag, HandleType::kTask, next_id()) | marks;
  if (!write_task(RecordType::kTask, task, comm, start)) {
    lose_event(capture_.losses.ring_full);
    capture_.losses.last_task.set(read_ticks());
  } else if (start.extras.user_tag != 0 || start.extras.label != Name::kNone || start.extras.symmetric) {
    write(RecordType::kTaskExtras, read_ticks(), task, [&](Record& record) { record.extras = start.extras; });
  }
  return task;
}

[[gnu::always_inline]] inline bool Recorder::write_task(RecordType type, Handle event, CommId comm,
                                                        const TaskStart& start) {
  return write(type, read_ticks(), event, [&](Record& record) {
    record.comm = comm;
    record.flags = start.flags;
    record.channel = start.channels;
    record.task = start.task;
    record.task.plan = static_cast<std::uint32_t>(start.plan);
    record.task.training_step = capture_.training_step.get();
  });
}

}  // namespace ringside
