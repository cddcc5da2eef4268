#include "cli/read/member_builder.h"

#include <algorithm>
#include <span>

#include "common/base/hash.h"
#include "plugin/capture/handle.h"

namespace ringside::cli {
namespace {

// A thread's tasks are numbered in the order in which they were launched.
std::pair<std::uint32_t, std::uint64_t> launch_order(std::uint64_t task) { return {thread_of(task), task}; }

}  // namespace

void MemberBuilder::add(Kind kind, Name function, const SliceArgs& args, Nanos start, Nanos end,
                        std::int64_t tid) {
  const bool ended = !(args.flags & flag::kUnfinished), sends = args.flags & flag::kSend;
  if (ended || kind == Kind::kProxyStep || kind == Kind::kKernel)
    member_.last_progress = std::max(member_.last_progress, ended ? end : start);

  if (kind == Kind::kProxyStep) {
    LastStep& last = last_step_by_tid_[tid] = {nullptr, sends, start, end};
    if (!ended) return;
    last.step = &steps_[{args.peer, args.channel, sends, false}].emplace_back(
        RawStep{.task = args.task,
                .bytes = static_cast<std::uint32_t>(args.bytes),
                .index = static_cast<std::uint32_t>(args.step)});
  } else if (is_task(kind)) {
    member_.comm = args.comm;
    member_.rank = args.rank;
    const Shape shape{args.bytes, args.peer, args.flags, function, args.datatype, args.source};
    Task& task = tasks_.emplace_back(
        Task{args.task, op_number(args.seq, args.replay), shape, start - args.queued, start, end});
    // The other functions pass data on, so when theirs was ready says nothing of their own GPU.
    if (args.data_ready && (involves_all(function) || function == Name::kSend))
      task.data_ready = start + *args.data_ready;
  } else if (kind == Kind::kP2pGroup) {
    groups_.emplace_back(args.task, args.group_size);
  } else if (!ended && !(args.flags & flag::kEndUnseen)) {
    OpenWork& work = member_.open.emplace_back(
        OpenWork{args.function, op_number(args.seq, args.replay), {}, args.bytes, args.waiting_for});
    if (kind == Kind::kProxyOp)
      work.connection = {args.peer, args.channel, sends, Shape{.function = args.function}.is_p2p()};
  }
}

void MemberBuilder::add_wait(Wait wait, Nanos start, Nanos duration, std::int64_t tid) {
  const LastStep& last = last_step_by_tid_[tid];
  if (!last.step || start < last.start || start > last.end) return;
  member_.waits[last.sends][wait] += static_cast<double>(duration);
  if (wait == kGpuWait && !last.sends) last.step->held_by_gpu = static_cast<float>(duration);
  if (wait != kWireWait) return;
  last.step->wire_start = start;
  last.step->wire_end = start + duration;
}

MemberBuilder::Task* MemberBuilder::find_task(std::uint64_t id) {
  const auto found = std::ranges::lower_bound(tasks_, launch_order(id), {},
                                              [](const Task& task) { return launch_order(task.id); });
  return id != 0 && found != tasks_.end() && found->id == id ? &*found : nullptr;
}

void MemberBuilder::finish_steps(Nanos base) {
  for (auto& [connection, raw] : steps_) {
    if (!std::ranges::is_sorted(raw, {}, &RawStep::wire_end)) std::ranges::sort(raw, {}, &RawStep::wire_end);
    // Sends and receives have connections of their own.
    std::array<std::vector<Step>, 2> steps;
    std::array<Nanos, 2> wire_free{};
    Task* task = nullptr;
    for (const RawStep& step : raw) {
      if (!task || task->id != step.task) task = find_task(step.task);
      if (!task || step.wire_end < 0) continue;
      const bool is_p2p = task->shape.is_p2p();
      const Nanos from = std::max(step.wire_start, std::exchange(wire_free[is_p2p], step.wire_end));
      steps[is_p2p].push_back(
          {hash_words(is_p2p ? Name::kSend : task->shape.function, task->number, step.index),
           time_after(base, connection.sends ? step.wire_start : step.wire_end), step.bytes,
           static_cast<float>(step.wire_end - from)});
      if (connection.sends || step.wire_end >= task->first_receive) continue;
      task->first_receive = step.wire_end;
      task->held_by_gpu = static_cast<Nanos>(step.held_by_gpu);
    }
    raw = {};
    for (const bool is_p2p : {false, true}) {
      if (steps[is_p2p].empty()) continue;
      steps[is_p2p].shrink_to_fit();
      member_.connections.push_back(
          {{connection.peer, connection.channel, connection.sends, is_p2p}, std::move(steps[is_p2p])});
    }
  }
}

// One kernel runs a group, so its first send shows when the GPU reached the receives as well.
void MemberBuilder::share_arrivals_in_groups() {
  for (const auto& [first_id, size] : groups_) {
    Task* first = find_task(first_id);
    if (!first) continue;
    const std::span group(first, std::min<std::uint64_t>(size, tasks_.data() + tasks_.size() - first));
    Nanos ready = kForever;
    for (const Task& task : group) ready = std::min(ready, task.data_ready.value_or(kForever));
    for (Task& task : group) {
      if (!task.shape.is_p2p()) continue;
      task.shape.group_size = std::min<std::size_t>(group.size(), UINT16_MAX);
      if (ready != kForever) task.data_ready = ready;
    }
  }
}

// NCCL may reorder the calls of a group, and does so alike on every rank.
void MemberBuilder::put_calls_in_launch_order() {
  for (std::size_t next = tasks_.size(); next-- > 1;)
    if (Task& task = tasks_[next - 1]; task.id != 0 && thread_of(task.id) == thread_of(tasks_[next].id))
      task.call = std::min(task.call, tasks_[next].call - 1);
}

Member MemberBuilder::finish(Capture& capture) && {
  std::ranges::sort(tasks_, {}, [](const Task& task) { return launch_order(task.id); });
  finish_steps(capture.base);
  share_arrivals_in_groups();
  put_calls_in_launch_order();
  member_.ops.reserve(tasks_.size());
  for (Task& task : tasks_) {
    Nanos arrival = task.start;
    task.shape.arrival_known = task.shape.source != Source::kEnqueueOnly;
    if (task.shape.source == Source::kProxy) {
      task.shape.arrival_known = task.data_ready.has_value();
      arrival = std::min(task.data_ready.value_or(task.start + task.held_by_gpu), task.end);
    }
    member_.ops.push_back({capture.keep(task.shape), task.number, time_after(capture.base, task.call),
                           time_after(capture.base, arrival), static_cast<float>(task.end - arrival),
                           static_cast<float>(task.end - task.start)});
  }
  member_.last_progress = time_after(capture.base, member_.last_progress);
  return std::move(member_);
}

}  // namespace ringside::cli
