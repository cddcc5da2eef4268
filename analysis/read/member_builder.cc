#include "analysis/read/member_builder.h"

#include <algorithm>
#include <span>

#include "common/model/summary.h"

namespace ringside::analysis {
namespace {

// A thread's tasks are numbered in the order in which they were launched.
std::pair<std::uint32_t, std::uint64_t> launch_order(std::uint64_t task) { return {thread_of(task), task}; }

std::optional<Arrival> arrival_at_unread_data(const Event& receive, const TaskSteps& steps,
                                              Nanos previous_end) {
  if (steps.first_receive_held == 0 || !is_timed(receive.source, receive.flags)) return std::nullopt;
  const Nanos taken = std::min(steps.first_receive + steps.first_receive_held, receive.end);
  if (steps.first_receive_held < (receive.end - std::max(receive.start, previous_end)) / kUnreadParts)
    return std::nullopt;
  return Arrival{taken, true};
}

}  // namespace

void MemberBuilder::add_step(const Event& step, std::int64_t tid) {
  const bool sends = step.has(flag::kSend);
  LastStep& last = last_step_by_tid_[tid] = {nullptr, sends, step.start, step.end};
  if (step.has(flag::kUnfinished)) return;
  StepLog& log = step.has(flag::kForeign) ? forwarded_[step.transfer.pid].steps : steps_;
  last.step = &log[{step.peer, step.channel, sends, false}].emplace_back(
      RawStep{.task = step.task,
              .bytes = static_cast<std::uint32_t>(step.bytes),
              .index = static_cast<std::uint32_t>(step.transfer.step)});
}

void MemberBuilder::add_forwarded(const StoredEvent& stored) {
  const Event& op = stored.event;
  Forwarded& work = forwarded_[op.transfer.pid];
  work.comm = stored.comm.hash;
  work.rank = op.rank;
  if (is_open(op.flags)) work.open.push_back(op);
  if (!op.has(flag::kUnfinished)) work.ended.push_back(op);
}

void MemberBuilder::add(const StoredEvent& stored, std::int64_t tid) {
  const Event& event = stored.event;
  const bool ended = !event.has(flag::kUnfinished);
  const bool is_foreign =
      event.has(flag::kForeign) && (event.kind == Kind::kProxyOp || event.kind == Kind::kProxyStep);
  if (ended || event.kind == Kind::kProxyStep || event.kind == Kind::kKernel) {
    Nanos& progress = is_foreign ? forwarded_[event.transfer.pid].last_progress : member_.last_progress;
    progress = std::max(progress, ended ? event.end : event.start);
  }

  if (event.kind == Kind::kProxyStep) {
    add_step(event, tid);
  } else if (is_foreign) {
    add_forwarded(stored);
  } else if (is_task(event.kind)) {
    member_.comm = stored.comm.hash;
    member_.rank = event.rank;
    tasks_.push_back({event, {event.function, op_number(event), is_tree(event.task_facts.algorithm)}});
  } else if (event.kind == Kind::kP2pGroup) {
    groups_.emplace_back(event.task, std::uint64_t{event.group.sends} + event.group.receives);
  } else if (is_open(event.flags)) {
    member_.open.push_back(OpenWork::of(event));
  }
}

void MemberBuilder::add_wait(Wait wait, Nanos start, Nanos duration, std::int64_t tid) {
  const LastStep& last = last_step_by_tid_[tid];
  if (!last.step || start < last.start || start > last.end) return;
  waits_[last.sends][wait] += static_cast<double>(duration);
  if (wait == kGpuWait) last.step->gpu_wait = static_cast<float>(duration);
  if (wait == kCreditWait) last.step->credit_wait = static_cast<float>(duration);
  if (wait != kWireWait) return;
  last.step->wire_start = start;
  last.step->wire_end = start + duration;
}

void MemberBuilder::add_summary(const StoredEvent& stored) {
  add(stored, 0);
  const Event& event = stored.event;
  RawStep* step = event.kind == Kind::kProxyStep ? last_step_by_tid_[0].step : nullptr;
  if (!step) return;
  const bool sends = event.has(flag::kSend);
  step->gpu_wait = static_cast<float>(event.waits[kGpuWait]);
  step->credit_wait = static_cast<float>(event.waits[kCreditWait]);
  step->wire_start = time_after(event.start, sends ? event.waits[kGpuWait] + event.waits[kCreditWait] : 0);
  step->wire_end = time_after(step->wire_start, event.waits[kWireWait]);
  step->overlap = event.transfer.overlap;
  step->pause = event.transfer.pause;
  step->level =
      stored.weight == 0 ? kNotDrawn : std::min<unsigned>(std::bit_width(stored.weight) - 1, kDeepestLevel);
  for (const Wait wait : waits_of_step(sends))
    waits_[sends][wait] += static_cast<double>(event.waits[wait]) * stored.weight;
}

void MemberBuilder::add_call(StoredEvent stored) {
  Event& task = stored.event;
  task.flags &= ~flag::kUnfinished;
  task.source = Source::kEnqueueOnly;
  task.start = task.end = task.origin;
  add(stored, 0);
  tasks_.back().only_position = true;
}

MemberBuilder::Task* MemberBuilder::find_task(std::uint64_t id) {
  const auto found = std::ranges::lower_bound(tasks_, launch_order(id), {},
                                              [](const Task& task) { return launch_order(task.event.task); });
  return id != 0 && found != tasks_.end() && found->event.task == id ? &*found : nullptr;
}

void MemberBuilder::mark_groups() {
  for (const auto& [first_id, size] : groups_) {
    Task* first = find_task(first_id);
    if (!first) continue;
    first->opens_group = true;
    const std::span group(first, std::min<std::uint64_t>(size, tasks_.data() + tasks_.size() - first));
    for (Task& task : group)
      if (is_p2p(task.event.function)) task.group_size = std::min<std::size_t>(group.size(), UINT16_MAX);
  }
}

// NCCL may reorder the calls of a group, and does so alike on every rank.
void MemberBuilder::put_calls_in_launch_order() {
  for (std::size_t index = tasks_.size(); index-- > 1;) {
    Event& earlier = tasks_[index - 1].event;
    const Event& later = tasks_[index].event;
    if (earlier.task != 0 && thread_of(earlier.task) == thread_of(later.task))
      earlier.origin = std::min(earlier.origin, later.origin - 1);
  }
}

void MemberBuilder::add_forwarded_to(Capture& capture) {
  for (auto& [pid, work] : forwarded_) {
    work.pid = pid;
    work.base = capture.base;
    capture.forwarded.push_back(std::move(work));
  }
}

void MemberBuilder::add_to(Capture& capture) && {
  std::ranges::sort(tasks_, {}, [](const Task& task) { return launch_order(task.event.task); });
  const auto find_steps = [this](std::uint64_t id) {
    Task* task = find_task(id);
    return task ? &task->steps : nullptr;
  };
  sort_into_connections(steps_, find_steps, capture.base, capture.names, member_.connections);
  mark_groups();
  put_calls_in_launch_order();
  member_.ops.reserve(tasks_.size());
  Nanos previous_end = 0;
  for (const Task& task : tasks_) {
    const Event& event = task.event;
    Arrival arrival = arrival_of(event, task.steps.first_receive_held);
    if (event.function == Name::kRecv && task.group_size == 1 && !arrival.is_known)
      arrival = arrival_at_unread_data(event, task.steps, previous_end).value_or(arrival);
    previous_end = std::max(previous_end, event.end);
    Shape shape = Shape::of(event);
    shape.arrival_known = arrival.is_known;
    shape.group_size = task.group_size;
    shape.opens_group = task.opens_group;
    shape.only_position = task.only_position;
    task.steps.add_own_sendings(capture.base, member_.sendings);
    member_.ops.push_back({capture.shapes.keep(shape), op_number(event), event.task,
                           time_after(capture.base, event.origin), time_after(capture.base, arrival.time),
                           static_cast<float>(event.end - arrival.time),
                           static_cast<float>(event.duration())});
  }
  member_.last_progress = time_after(capture.base, member_.last_progress);
  capture.members.push_back(std::move(member_));
  for (const bool sends : {false, true})
    for (unsigned wait = 0; wait < kTimedWaits; ++wait)
      capture.totals.waits[sends][wait] += waits_[sends][wait];
}

}  // namespace ringside::analysis
