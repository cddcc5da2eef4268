#include "plugin/join/kernels.h"

namespace ringside {
namespace {

constexpr std::size_t kMaxKernels = 8192;
// How long before a task's origin its kernel may seem to start. Before v5 the origin follows the launch.
constexpr Nanos kLeadOnCall = kMillisecond, kLeadOnLaunch = 50 * kMillisecond;

}  // namespace

void Kernels::on_start(const Record& record) {
  if (kernels_.size() >= kMaxKernels) {
    context_.capture.losses.no_slot.add(1);
    return;
  }
  const auto [kernel, is_new] = kernels_.try_emplace(record.handle);
  if (!is_new) return;
  kernel.start_stamp = record.detail.values[0];
  kernel.stamped = !(record.flags & record_flag::kNoStamps);
  Event& event = kernel.event;
  event.kind = Kind::kKernel;
  event.source = Source::kGpuPolled;
  event.comm = record.comm;
  event.channel = record.channel;
  event.origin = event.start = context_.time_of(record);
  kernel.task = tasks_.adopt(event, record.detail.parent);
  CommState& comm = context_.comms[event.comm];
  event.rank = comm.info.rank;  // the descriptor's is always 0
  // A task can have had its own stamps, and be gone, before the report under its name comes.
  if (kernel.task ? kernel.task->is_recovered || !kernel.task->is_stamped : comm.work_counters != nullptr) {
    kernel.task = nullptr;
    kernel.reporter = record.detail.parent;
    if (comm.work_counters) comm.work_counters->on_start(kernel.reporter, record.channel);
    return;
  }
  comm.last_progress = std::max(comm.last_progress, event.start);
  if (!kernel.task) return;
  kernel.is_first = kernel.task->open_kernels++ + kernel.task->ended_kernels == 0;
  kernel.task->last_activity = std::max(kernel.task->last_activity, event.start);
  event.peer = kernel.task->event.kind == Kind::kP2p ? kernel.task->event.peer : -1;
}

void Kernels::on_end_stamp(const Record& record) {
  if (Kernel* kernel = kernels_.find(record.handle)) kernel->end_stamp = record.value;
}

std::optional<Nanos> Kernels::offset_if_believable(const Kernel& kernel, CommState& comm, Nanos end_seen) {
  const Task* task = kernel.task;
  if (comm.stamps_shifted(task ? task->plan : comm.plan)) return std::nullopt;
  if (!kernel.stamped) return 0;
  const auto channel = static_cast<std::size_t>(kernel.event.channel);
  if (comm.channel_stamps.size() <= channel) comm.channel_stamps.resize(channel + 1);
  // Tasks batched in one launch share their stamps, but two launches cannot.
  ChannelStamp& last = comm.channel_stamps[channel];
  if (task && last.plan != task->plan && last.start == kernel.start_stamp) return std::nullopt;

  const Nanos lead = task && task->origin_is_call ? kLeadOnCall : kLeadOnLaunch;
  const auto offset = comm.gpu_clock.accept({kernel.start_stamp, kernel.end_stamp, kernel.event.origin - lead,
                                             kernel.is_first ? kernel.event.start : end_seen, end_seen});
  if (!offset || !task) return offset;
  if (task->plan > last.plan && kernel.start_stamp < last.start)
    comm.caught_up = {task->plan, static_cast<Nanos>(kernel.start_stamp) + *offset};
  last = {task->plan, kernel.start_stamp};
  return offset;
}

void Kernels::on_stop(const Record& record) {
  const Kernel* found = kernels_.find(record.handle);
  if (!found) {
    context_.capture.losses.stale_handles.add(1);
    return;
  }
  const Kernel& kernel = *found;
  if (kernel.reporter != 0) {
    on_shifted_stop(kernel, context_.time_of(record));
    return kernels_.erase(record.handle);
  }
  Task* task = kernel.task;
  CommState& comm = context_.comms[kernel.event.comm];
  Event event = kernel.event;
  const Nanos end_seen = comm.last_progress = event.end = std::max(event.start, context_.time_of(record));

  std::optional<Nanos> offset = offset_if_believable(kernel, comm, end_seen);
  if (!offset) {
    event.flags |= flag::kBadGpuStamps;
  } else if (kernel.stamped) {
    if (task) offset = task->gpu_offset = task->gpu_offset.value_or(*offset);
    event.source = Source::kGpu;
    event.start = static_cast<Nanos>(kernel.start_stamp) + *offset;
    event.end = static_cast<Nanos>(kernel.end_stamp) + *offset;
  }
  if (task) --task->open_kernels;
  finish(event, task, comm, end_seen);
  kernels_.erase(record.handle);
}

void Kernels::finish(Event& kernel, Task* task, CommState& comm, Nanos end_seen) {
  if (task) {
    ++task->ended_kernels;
    task->last_activity = end_seen;
    task->event.flags |= kernel.flags & flag::kBadGpuStamps;
    task->gpu.cover(kernel.start, kernel.end);
    task->gpu_source = kernel.source;
    comm.kernel_plan = std::max(comm.kernel_plan, task->plan);
    comm.progressed_plan = std::max(comm.progressed_plan, task->plan);
  }
  context_.sink.on_event(kernel, comm.info);
}

void Kernels::on_shifted_stop(const Kernel& kernel, Nanos end_seen) {
  CommState& comm = context_.comms[kernel.event.comm];
  if (kernel.task) --kernel.task->open_kernels;
  if (!comm.work_counters) return;
  // The time of a task's first report stands for all its channels, so only the stop's is sure to be late
  // enough.
  comm.work_counters->on_stop(kernel.reporter, kernel.event.channel,
                              {kernel.start_stamp, kernel.end_stamp, 0, end_seen, end_seen});
  recover(comm, end_seen);
}

void Kernels::recover(CommState& comm, Nanos now) {
  WorkCounters& counters = *comm.work_counters;
  outcomes_.clear();
  counters.match(comm.gpu_clock, outcomes_);
  for (const WorkCounters::Outcome& outcome : outcomes_) {
    Event kernel;
    Task* task = tasks_.adopt(kernel, outcome.task);
    if (!task) continue;
    task->awaited_stamps -= task->awaited_stamps > 0 ? 1 : 0;
    if (outcome.start_stamp == 0) continue;
    const Nanos offset = *(task->gpu_offset = task->gpu_offset.value_or(outcome.offset));
    kernel.kind = Kind::kKernel;
    kernel.source = Source::kGpu;
    kernel.channel = static_cast<std::int16_t>(outcome.channel);
    kernel.rank = comm.info.rank;
    kernel.peer = task->event.kind == Kind::kP2p ? task->event.peer : -1;
    kernel.start = static_cast<Nanos>(outcome.start_stamp) + offset;
    kernel.end = static_cast<Nanos>(outcome.end_stamp) + offset;
    comm.last_progress = std::max(comm.last_progress, std::min(kernel.end, now));
    finish(kernel, task, comm, now);
  }
  if (counters.overdue_reports() > kMostOverdueReports)
    context_.capture.gpu_timing.ask_to_end(GpuTimingState::kLostCount);
  // A task that was dropped is missing from the count.
  if (counters.is_lost() || context_.lost_task_since(counters.began()))
    comm.distrust_stamps(comm.kernel_plan + 1);
}

void Kernels::show_running(Kernel& kernel) {
  CommState& comm = context_.comms[kernel.event.comm];
  if (!comm.work_counters) return;
  recover(comm, kernel.event.start);  // which places what has only begun
  if (!comm.work_counters) return;
  // A send and a receive that share an item have a report each.
  const Task* running = nullptr;
  for (const Handle handle : comm.work_counters->running_while_open(kernel.reporter, kernel.event.channel))
    if (const Task* task = tasks_.find(handle);
        task && (!running || task->open_kernels < running->open_kernels))
      running = task;
  if (running) kernel.task = tasks_.adopt(kernel.event, running->handle);
  if (!kernel.task) return;
  ++kernel.task->open_kernels;
  kernel.task->last_activity = std::max(kernel.task->last_activity, kernel.event.start);
  kernel.event.peer = kernel.task->event.kind == Kind::kP2p ? kernel.task->event.peer : -1;
  comm.last_progress = std::max(comm.last_progress, kernel.event.start);
}

void Kernels::mark_next_to_run(Nanos now) {
  if (now < next_marking_) return;
  next_marking_ = now + kQuietWhenLikely;
  for (const auto& [id, comm] : context_.comms.all()) {
    if (!comm.work_counters || now - comm.last_progress < kQuietWhenLikely) continue;
    recover(context_.comms[id], now);  // which places what was launched after the last report
    if (!comm.work_counters) continue;
    for (const Handle next : comm.work_counters->next_to_run())
      if (Task* task = tasks_.find(next)) task->is_next_to_run = true;
  }
}

bool Kernels::stop_is_doubtful(const Kernel& kernel) const {
  const CommState& comm = context_.comms[kernel.event.comm];
  if (!kernel.task || comm.stamps_shifted(kernel.task->plan)) return true;
  return comm.progressed_plan > kernel.task->plan || context_.lost_since(kernel.event.start);
}

Event Kernels::unfinished(const Kernel& kernel, Nanos now) {
  Event event = kernel.event;
  event.flags |= flag::kUnfinished;
  event.end = std::max(event.start, now);
  if (Task* task = kernel.task; task && task->gpu.empty() && task->proxy.empty())
    task->event.waiting_for = kGpuWait;
  return event;
}

void Kernels::give_up(const Kernel& kernel, Nanos now, bool end_unseen) {
  if (kernel.reporter != 0 && !kernel.task) return;
  Event event = unfinished(kernel, now);
  if (end_unseen) {
    event.flags |= flag::kEndUnseen;
    event.end = event.start;
  }
  if (Task* task = kernel.task) {
    --task->open_kernels;
    // Network work that is still open will show the task's end, or its hang.
    const bool awaits_network = task->queued_ops + task->open_ops > 0;
    if (!end_unseen) task->event.flags |= flag::kUnfinished;
    if (end_unseen && !awaits_network) task->event.flags |= flag::kEndUnseen;
  }
  context_.emit(event);
}

void Kernels::sweep(Nanos now) {
  const bool crowded = kernels_.size() > kMaxKernels * 7 / 8;
  mark_next_to_run(now);
  kernels_.erase_if([&](Kernel& kernel) {
    const Nanos quiet = now - (kernel.task ? kernel.task->last_activity : kernel.event.start);
    if (kernel.reporter != 0 && !kernel.task && !crowded) {
      if (quiet >= kQuietWhenLikely) show_running(kernel);
      return false;
    }
    if (quiet < kQuietWhenUnsure || !(crowded || stop_is_doubtful(kernel))) return false;
    give_up(kernel, now, /*end_unseen=*/true);
    return true;
  });
}

// From NCCL 2.31 a clean destroy discards the stops that are still on their way.
void Kernels::abandon(Nanos now, std::optional<CommId> comm) {
  kernels_.erase_if([&](const Kernel& kernel) {
    if (comm && kernel.event.comm != *comm) return false;
    const Task* task = kernel.task;
    give_up(kernel, now, task && task->ended_ops > 0 && !task->event.has(flag::kUnfinished));
    return true;
  });
}

void Kernels::show_open(Nanos now, EventSink& sink) {
  for (const auto& [handle, kernel] : kernels_)
    if (kernel.reporter == 0 || kernel.task) context_.emit(unfinished(kernel, now), sink);
}

const Kernels::Kernel* Kernels::find(Handle kernel) const { return kernels_.find(kernel); }

const Event* Kernels::find_stalled(const Stall& stall, std::optional<CommId> comm) const {
  const Event* oldest = nullptr;
  for (const auto& [handle, kernel] : kernels_) {
    const Event& event = kernel.event;
    if (comm ? event.comm != *comm : context_.comms[event.comm].info.closed) continue;
    if (stop_is_doubtful(kernel) || !stall.matches(kernel.task->last_activity, context_.comms[event.comm]))
      continue;
    if (!oldest || event.origin < oldest->origin) oldest = &event;
  }
  return oldest;
}

}  // namespace ringside
