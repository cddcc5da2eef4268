#include "plugin/join/tasks.h"

#include <utility>

#include "common/base/hash.h"

namespace ringside {
namespace {

constexpr std::size_t kMaxTasks = 16384;
constexpr std::size_t kRetiredKept = 4096;
// Only time shows whether a new route uses the network. A host cannot queue many more launches than this.
constexpr Nanos kNewRoutePatience = 5 * kSecond;
constexpr PlanNumber kMostQueuedLaunches = 1024;
// A start-up may launch this many at once, beyond the rate that stamps are allowed.
constexpr Nanos kBurstOfLaunches = 2048;
constexpr std::size_t kMostUnlaunchedBroadcasts = 4096;
constexpr Flags kInherited = flag::kLeftOut | flag::kGraph;

void forget_broadcast_call(const Task& task, CommState& comm) {
  if (task.event.function != Name::kBroadcast) return;
  std::deque<CommState::Call>& calls = comm.unlaunched_broadcasts;
  if (const auto call = std::ranges::find(calls, task.event.origin, &CommState::Call::time);
      call != calls.end())
    calls.erase(call);
}

}  // namespace

Tasks::Tasks(JoinContext& context) : context_(context), retired_(kRetiredKept) {}

Task& Tasks::add(const Record& record, CommState& comm) {
  Task& task = tasks_.try_emplace(record.handle).first;
  const TaskRecord& from = record.task;
  Event& event = task.event;
  const bool is_p2p = record.flags & record_flag::kP2p;
  event.kind = is_p2p ? Kind::kP2p : Kind::kColl;
  event.function = from.function == Name::kNone ? Name::kUnknown : from.function;
  event.comm = comm.info.id;
  event.rank = comm.info.rank;
  const bool has_peer = is_p2p || from.function == Name::kBroadcast || from.function == Name::kReduce ||
                        from.function == Name::kScatter || from.function == Name::kGather;
  event.peer = has_peer ? from.peer : -1;
  event.task = task.handle = record.handle;
  event.origin = task.last_activity = context_.time_of(record);
  const unsigned size = element_bytes(from.datatype);
  event.bytes = from.count * std::max(size, 1U);
  event.task_facts = {0, 0, from.training_step, from.datatype, from.algorithm, from.protocol, record.channel};
  if (size == 0) event.flags |= flag::kSizeUnknown;
  if (from.function == Name::kSend) event.flags |= flag::kSend;
  if (record.flags & record_flag::kCopyEngine) event.flags |= flag::kCopyEngine;
  if (record.handle & handle::kLeftOut) event.flags |= flag::kLeftOut;
  if (record.handle & handle::kCaptured) event.flags |= flag::kGraph;
  const GpuTimingSwitch& timing = context_.capture.gpu_timing;
  task.is_stamped = comm.info.gpu_timing && !timing.had_ended_by(record.ticks) &&
                    !(event.has(flag::kGraph) && !timing.is_forced.get());
  return task;
}

void Tasks::on_call(const Record& record) {
  CommState& comm = context_.comms[record.comm];
  if (record.handle & handle::kCaptured) {  // nothing runs until a replay
    comm.info.captured_graphs = true;
    comm.launched_since_capture = false;
    // With a GPU to each node, or with stamps, every rank reports every replay.
    const bool is_stamped = comm.info.gpu_timing && context_.capture.gpu_timing.is_forced.get();
    if (comm.info.nodes < comm.info.ranks && !is_stamped && !(record.flags & record_flag::kP2p))
      replays_.on_capture(record.handle, comm.numbering(record.task.function, -1));
    return;
  }
  Task& call = add(record, comm);
  call.only_called = true;
  call.event.flags |= flag::kApiOnly;
  if (context_.capture.owns(record.task.parent, HandleType::kApiGroup)) call.api_group = record.task.parent;
  // From NCCL 2.31 the host counts only the work that it profiles, while the GPU counts all.
  if (call.event.function != Name::kBroadcast || !call.is_stamped || comm.info.abi < 7) return;
  if (comm.unlaunched_broadcasts.size() == kMostUnlaunchedBroadcasts) {
    comm.unlaunched_broadcasts.pop_front();
    comm.distrust_stamps(comm.plan + 1);
  }
  comm.unlaunched_broadcasts.push_back({call.event.origin, call.api_group});
}

void Tasks::on_task(const Record& record) {
  CommState& comm = context_.comms[record.comm];
  Task& task = add(record, comm);
  place_in_plan(task, record, comm);
  if (context_.capture.owns(record.task.parent, HandleType::kCall))
    link_to_call(task, record.task.parent, comm);
  number(task, record, comm);
  comm.last_enqueued = position_of(task.event, task.last_activity);

  if (task.is_stamped) {
    if (!task.shares_launch) count_launch(task);
    count_work(task, comm);
  }
  if (task.event.kind != Kind::kP2p) return;
  task.group = hash_words(comm.info.id, task.api_group, task.api_group ? 0 : task.plan);
  groups_.join(task);
}

void Tasks::count_launch(const Task& task) {
  constexpr Nanos kAllowance = kSecond / kMostStampedLaunchesPerSecond;
  launches_paid_until_ = std::max(launches_paid_until_, task.last_activity) + kAllowance;
  if (launches_paid_until_ - task.last_activity > kBurstOfLaunches * kAllowance)
    context_.capture.gpu_timing.ask_to_end(GpuTimingState::kCallRate);
}

void Tasks::count_work(Task& task, CommState& comm) {
  if (comm.stamps_shifted(task.plan) || task.event.has(flag::kCopyEngine)) return;
  // Up to NCCL 2.30 only the GPU counts a send to self, and its counter never meets the host's again.
  const bool is_uncounted = comm.info.abi < 7 && task.is_to_self();
  if (!is_uncounted && !comm.work_counters) return;
  if (!task.origin_is_call || task.event.has(flag::kGraph)) return comm.distrust_stamps(task.plan);
  if (!comm.work_counters) comm.work_counters = std::make_unique<WorkCounters>(task.event.origin);
  if (is_uncounted) {
    task.is_stamped = false;
    if (task.event.function == Name::kSend) comm.work_counters->add_send_to_self(task.event);
    return;
  }
  task.is_recovered = true;
  task.awaited_stamps = task.event.task_facts.channels;
  comm.work_counters->add_task(task.event, task.shares_launch, comm.info);
  if (comm.work_counters->is_lost()) comm.distrust_stamps(comm.kernel_plan + 1);
}

// Those that were called before this task's group, and for which NCCL reported no task.
void Tasks::count_unprofiled_broadcasts(const Task& task, CommState& comm) {
  std::deque<CommState::Call>& calls = comm.unlaunched_broadcasts;
  for (; !calls.empty() && calls.front().precedes({task.event.origin, task.api_group}); calls.pop_front()) {
    const std::uint64_t group = calls.front().api_group;
    // In a group, its channels and its place are not known.
    if (group == comm.launched_call.api_group) comm.distrust_stamps(task.plan - 1);
    if (calls.size() > 1 && calls[1].api_group == group) comm.distrust_stamps(task.plan);
    if (comm.stamps_shifted(task.plan)) {
      if (++comm.unprofiled_since_lost > kMostOverdueReports)
        context_.capture.gpu_timing.ask_to_end(GpuTimingState::kLostCount);
      continue;
    }
    if (!comm.work_counters) comm.work_counters = std::make_unique<WorkCounters>(calls.front().time);
    comm.work_counters->add_unprofiled_broadcast(calls.front().time);
  }
}

void Tasks::place_in_plan(Task& task, const Record& record, CommState& comm) {
  task.shares_launch = record.task.plan != 0 && record.task.plan == comm.plan_handle;
  if (!task.shares_launch) {
    ++comm.plan;
    comm.first_task_of_plan = task.handle;
  } else if (Task* first = find(std::exchange(comm.first_task_of_plan, 0))) {
    first->shares_launch = true;
  }
  comm.plan_handle = record.task.plan;
  task.plan = comm.plan;

  // Up to NCCL 2.30 the host counts a replay's stamps only if the latest launch was a capture.
  const bool is_replay = task.event.has(flag::kGraph);
  if (is_replay && task.is_stamped && comm.launched_since_capture && comm.info.abi < 7)
    comm.distrust_stamps(task.plan);
  comm.launched_since_capture |= !is_replay;
}

void Tasks::link_to_call(Task& task, Handle call, CommState& comm) {
  const Task* found = tasks_.find(call);
  if (!found) {
    Lineage& reported = lineage_of(call);
    task.already_reported = reported.handle == call;
    if (task.already_reported) task.event.origin = std::exchange(reported, {}).origin;
    forget_broadcast_call(task, comm);
    return;
  }
  const Task& called = *found;
  task.origin_is_call = true;
  task.is_stamped = called.is_stamped;
  task.api_group = called.api_group;
  task.event.origin = called.event.origin;
  task.event.task_facts.training_step = called.event.task_facts.training_step;
  tasks_.erase(call);

  forget_broadcast_call(task, comm);
  if (task.is_stamped) count_unprofiled_broadcasts(task, comm);
  if (task.event.origin > comm.launched_call.time) comm.launched_call = {task.event.origin, task.api_group};
}

void Tasks::number(Task& task, const Record& record, CommState& comm) {
  Event& event = task.event;
  if (event.kind == Kind::kP2p) {  // so the nth send to a peer meets that peer's nth receive from us
    event.seq = comm.numbering(event.function, event.peer).count++;
    return;
  }
  event.seq = record.task.seq;
  if (event.has(flag::kCopyEngine)) return;
  if (task.origin_is_call || comm.info.abi < 5) ++comm.collectives;

  Numbering& numbering = comm.numbering(event.function, -1);
  const bool skipped = event.seq > numbering.next_seq && numbering.next_seq > 0;
  if (skipped && !context_.lost_task_since(comm.last_enqueued.unix_ns)) note_unprofiled_work(task, comm);
  // Replays of a graph can share a number with each other and with the next eager collective.
  // Before v5 a repeated number is the only sign of one.
  const bool repeated = event.seq + 1 == numbering.next_seq;
  if (!repeated) numbering.replays = 0;
  if (event.has(flag::kGraph) || (repeated && !task.origin_is_call)) {
    event.replay = replays_.next(record.task.parent, event.seq, numbering).value_or(++numbering.replays);
    comm.info.captured_graphs = true;
  }
  numbering.next_seq = event.seq + 1;
}

void Tasks::note_unprofiled_work(const Task& task, CommState& comm) {
  if (comm.info.abi >= 7 && task.is_stamped) comm.distrust_stamps(task.plan);
}

void Tasks::on_extras(const Record& record) {
  Task* task = tasks_.find(record.handle);
  if (!task) return;
  Event& event = task->event;
  event.task_facts.user_tag = record.extras.user_tag;
  event.label = record.extras.label;
  if (!record.extras.symmetric) return;
  event.flags |= flag::kSymmetric;
  if (task->is_recovered) context_.comms[event.comm].distrust_stamps(task->plan);
}

Tasks::Lineage& Tasks::lineage_of(Handle task) { return retired_[spread_of(task) % kRetiredKept]; }

Task* Tasks::find(Handle task) {
  return handle::is_anyones(task, HandleType::kTask) ? tasks_.find(task) : nullptr;
}

Task* Tasks::adopt(Event& child, Handle parent) {
  const auto inherit = [&](const auto& from) {
    child.comm = from.comm;
    child.function = from.function;
    child.seq = from.seq;
    child.replay = from.replay;
    child.origin = from.origin;
    child.flags |= from.flags & kInherited;
  };
  if (!handle::is_anyones(parent, HandleType::kTask)) return nullptr;
  if (Task* task = find(parent)) {
    inherit(task->event);
    child.task = parent;
    return task;
  }
  if (const Lineage& retired = lineage_of(parent); retired.handle == parent) inherit(retired);
  return nullptr;
}

bool Tasks::is_in_call(const Task& task) const {
  return task.only_called && task.api_group != 0 &&
         context_.capture.threads[thread_of(task.api_group)].open_api_group.get() == task.api_group;
}

const Event* Tasks::find_stalled_call(const Stall& stall) const {
  for (const auto& [handle, task] : tasks_)
    if (is_in_call(task) && task.event.origin <= stall.since && task.event.origin >= stall.moved_after)
      return &task.event;
  return nullptr;
}

template <typename Visit>
void Tasks::pass(Nanos now, Visit visit) {
  ++passes_;
  tasks_.erase_if([&](Task& task) {
    CommState& comm = context_.comms[task.event.comm];
    // A call is launched only when its group ends, however long the program takes over that.
    task.in_call = is_in_call(task);
    if (task.in_call) task.last_activity = now;
    const bool retired = visit(task, comm, comm.blocked_in_pass == passes_);
    if (task.has_open_children() || task.event.has(flag::kUnfinished) || (!retired && task.awaits_gpu(comm)))
      comm.blocked_in_pass = passes_;
    return retired;
  });
}

void Tasks::settle(const Task& task, CommState& comm, bool blocked, Nanos now) {
  Event event = task.outcome(comm, blocked, now);
  if (task.only_called) {
    if (context_.lost_task_since(event.origin))
      return;  // its task may be among the events counted as dropped
    event.seq = comm.numbering(event.function, -1).count++;
    comm.has_api_only_calls |= event.function != Name::kBroadcast;
    if (event.origin > comm.last_enqueued.unix_ns) comm.last_enqueued = position_of(event, event.origin);
  } else if (context_.lost_since(event.origin)) {
    event.flags |= flag::kPartial;
  }
  // A task with no kernel, behind later ones that had theirs, ran while someone had KernelCh off.
  if (task.ended_kernels == 0 && task.ended_ops > 0 && event.task_facts.channels > 0 &&
      comm.kernel_plan > task.plan && !task.is_recovered && !event.has(flag::kPartial | flag::kSymmetric))
    note_unprofiled_work(task, comm);

  lineage_of(task.handle) = {task.handle,  event.origin, event.seq,     event.comm,
                             event.replay, event.flags,  event.function};
  if (task.group != 0) groups_.leave(task, event);
  if (event.has(flag::kBadGpuStamps)) ++context_.bad_gpu_stamps;
  if (event.source != Source::kEnqueueOnly && !event.has(flag::kUnfinished) &&
      event.end >= comm.last_finished.unix_ns)
    comm.last_finished = position_of(event, event.end);
  if (!task.already_reported) context_.emit(event);
}

bool Tasks::over_capacity() const { return tasks_.size() > kMaxTasks || groups_.size() > kMaxTasks; }

bool Tasks::awaits_proxy(const Task& task, CommState& comm, Nanos now, bool hurry) const {
  if (task.only_called || task.has_children() || comm.progressed_plan > task.plan ||
      !context_.capture.wants(events::kProxyOp))
    return false;
  const Route& route =
      comm.routes.try_emplace(task.route(), Route{false, task.event.origin, task.plan}).first->second;
  if (route.has_proxy_ops) return true;
  const bool stays_on_node = comm.info.nodes == 1 || task.is_to_self() || task.event.has(flag::kCopyEngine);
  return !stays_on_node && !hurry && now - route.first_call < kNewRoutePatience &&
         comm.plan - route.first_plan < kMostQueuedLaunches;
}

void Tasks::retire_quiet(Nanos now, const Window& hurry) {
  constexpr std::size_t kKeptWhenCrowded = kMaxTasks * 3 / 4;
  const bool crowded = over_capacity();
  std::size_t kept = 0;
  const auto retires = [&](Task& task, CommState& comm, bool blocked) {
    // A childless task may be next in line, so its wait starts when those before it are done.
    const bool in_line = !task.has_children() && !task.only_called && comm.progressed_plan <= task.plan;
    const Nanos quiet = now - std::max(task.last_activity, in_line ? comm.last_progress : 0);
    // A call that is about to be launched would pass for one that NCCL never reports.
    const bool is_launching = task.only_called && quiet < kQuietWhenUnsure && tasks_.size() < 2 * kMaxTasks;
    const bool make_room = crowded && tasks_.size() > kKeptWhenCrowded &&
                           task.open_ops + task.open_kernels == 0 && !is_launching;
    if (!make_room && quiet < task.patience(comm, blocked, hurry.holds(task.event))) return false;
    if (task.queued_ops > 0 ||
        (awaits_proxy(task, comm, now, hurry.holds(task.event)) && !context_.lost_since(task.event.origin))) {
      // Those that are next in line stay.
      const bool has_room = !make_room || kept < kKeptWhenCrowded;
      if (has_room && (task.queued_ops > 0 || quiet < kGpuBacklog)) return false;
      if (!has_room) context_.capture.losses.no_slot.add(1);
      task.queued_ops = 0;
      task.event.flags |= flag::kEndUnseen;
    }
    if (task.awaits_gpu(comm)) task.event.flags |= flag::kEndUnseen;
    return true;
  };
  emitted_until_ = now;
  pass(now, [&](Task& task, CommState& comm, bool blocked) {
    if (!retires(task, comm, blocked)) {
      emitted_until_ = std::min(emitted_until_, task.event.origin);
      ++kept;
      return false;
    }
    settle(task, comm, /*blocked=*/false, now);
    return true;
  });
  groups_.retire(crowded ? now : now - kQuietWhenLikely, context_, context_.sink);
}

void Tasks::retire_all(Nanos now, std::optional<CommId> only) {
  pass(now, [&](Task& task, CommState& comm, bool blocked) {
    if (only && task.event.comm != *only) return false;
    settle(task, comm, blocked, now);
    return true;
  });
  groups_.retire(kForever, context_, context_.sink);
}

void Tasks::show_open(Nanos now, EventSink& sink) {
  P2pGroups groups = groups_;
  std::map<std::pair<CommId, Name>, std::uint64_t> calls_before;
  pass(now, [&](const Task& task, CommState& comm, bool blocked) {
    Event event = task.outcome(comm, blocked, now);
    if (task.only_called && context_.lost_task_since(event.origin)) return false;
    if (!task.only_called && context_.lost_since(event.origin)) event.flags |= flag::kPartial;
    if (task.only_called)
      event.seq = comm.numbering(event.function, -1).count + calls_before[{event.comm, event.function}]++;
    if (task.group != 0) groups.leave(task, event);
    if (!task.already_reported) sink.on_event(event, comm.info);
    return false;
  });
  groups.retire(kForever, context_, sink);
}

bool Tasks::any_in(const Window& window) const {
  return groups_.any_in(window) ||
         std::ranges::any_of(tasks_, [&](const auto& entry) { return window.holds(entry.second.event); });
}

}  // namespace ringside
