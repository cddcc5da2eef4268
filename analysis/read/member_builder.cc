#include "analysis/read/member_builder.h"

#include <algorithm>
#include <span>

#include "common/base/hash.h"

namespace ringside::analysis {
namespace {

// A thread's tasks are numbered in the order in which they were launched.
std::pair<std::uint32_t, std::uint64_t> launch_order(std::uint64_t task) { return {thread_of(task), task}; }

// The same at both ends.
std::uint64_t message_id(const Event& task, std::uint32_t step, const NameTable& names) {
  return hash_words(names.fingerprint(is_p2p(task.function) ? Name::kSend : task.function), op_number(task),
                    step);
}

}  // namespace

void MemberBuilder::add(const StoredEvent& stored, std::int64_t tid) {
  const Event& event = stored.event;
  const bool ended = !event.has(flag::kUnfinished), sends = event.has(flag::kSend);
  if (ended || event.kind == Kind::kProxyStep || event.kind == Kind::kKernel)
    member_.last_progress = std::max(member_.last_progress, ended ? event.end : event.start);

  if (event.kind == Kind::kProxyStep) {
    LastStep& last = last_step_by_tid_[tid] = {nullptr, sends, event.start, event.end};
    if (!ended) return;
    last.step = &steps_[{event.peer, event.channel, sends, false}].emplace_back(
        RawStep{.task = event.task,
                .bytes = static_cast<std::uint32_t>(event.bytes),
                .index = static_cast<std::uint32_t>(event.transfer.step)});
  } else if (is_task(event.kind)) {
    member_.comm = stored.comm.hash;
    member_.rank = event.rank;
    tasks_.push_back({event});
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
  if (wait == kGpuWait && !last.sends) last.step->held_by_gpu = static_cast<float>(duration);
  if (wait != kWireWait) return;
  last.step->wire_start = start;
  last.step->wire_end = start + duration;
}

MemberBuilder::Task* MemberBuilder::find_task(std::uint64_t id) {
  const auto found = std::ranges::lower_bound(tasks_, launch_order(id), {},
                                              [](const Task& task) { return launch_order(task.event.task); });
  return id != 0 && found != tasks_.end() && found->event.task == id ? &*found : nullptr;
}

void MemberBuilder::finish_steps(const Capture& capture) {
  for (auto& [connection, raw] : steps_) {
    if (!std::ranges::is_sorted(raw, {}, &RawStep::wire_end)) std::ranges::sort(raw, {}, &RawStep::wire_end);
    // Sends and receives have connections of their own.
    std::array<std::vector<ProxyStep>, 2> steps;
    std::array<Nanos, 2> wire_free{};
    Task* task = nullptr;
    for (const RawStep& step : raw) {
      if (!task || task->event.task != step.task) task = find_task(step.task);
      if (!task || step.wire_end < 0) continue;
      const bool is_p2p = ringside::is_p2p(task->event.function);
      const Nanos from = std::max(step.wire_start, std::exchange(wire_free[is_p2p], step.wire_end));
      steps[is_p2p].push_back({message_id(task->event, step.index, capture.names),
                               time_after(capture.base, connection.sends ? step.wire_start : step.wire_end),
                               step.bytes, static_cast<float>(step.wire_end - from)});
      if (connection.sends || step.wire_end >= task->first_receive) continue;
      task->first_receive = step.wire_end;
      task->hints.first_receive_held = static_cast<Nanos>(step.held_by_gpu);
    }
    raw = {};
    for (const bool is_p2p : {false, true}) {
      if (steps[is_p2p].empty()) continue;
      steps[is_p2p].shrink_to_fit();
      member_.connections[{connection.peer, connection.channel, connection.sends, is_p2p}].steps =
          std::move(steps[is_p2p]);
    }
  }
}

void MemberBuilder::share_arrivals_in_groups() {
  for (const auto& [first_id, size] : groups_) {
    Task* first = find_task(first_id);
    if (!first) continue;
    const std::span group(first, std::min<std::uint64_t>(size, tasks_.data() + tasks_.size() - first));
    Nanos ready = kForever;
    for (const Task& task : group) ready = std::min(ready, own_data_ready(task.event).value_or(kForever));
    for (Task& task : group) {
      if (!is_p2p(task.event.function)) continue;
      task.group_size = std::min<std::size_t>(group.size(), UINT16_MAX);
      if (ready != kForever) task.hints.group_data_ready = ready;
    }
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

void MemberBuilder::add_to(Capture& capture) && {
  std::ranges::sort(tasks_, {}, [](const Task& task) { return launch_order(task.event.task); });
  finish_steps(capture);
  share_arrivals_in_groups();
  put_calls_in_launch_order();
  member_.ops.reserve(tasks_.size());
  for (const Task& task : tasks_) {
    const Event& event = task.event;
    const Arrival arrival = arrival_of(event, task.hints);
    Shape shape = Shape::of(event);
    shape.arrival_known = arrival.is_known;
    shape.group_size = task.group_size;
    member_.ops.push_back({capture.shapes.keep(shape), op_number(event),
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
