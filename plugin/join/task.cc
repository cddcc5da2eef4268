#include "plugin/join/task.h"

namespace ringside {
namespace {

// A first launch makes connections, which is slow, and on a non-blocking communicator unseen.
constexpr Nanos kLaunchDelay = 10 * kSecond;
constexpr Nanos kStampTolerance = 100 * kMicrosecond;

}  // namespace

std::uint64_t Task::route() const {
  const TaskFacts& facts = event.task_facts;
  return std::uint64_t{static_cast<std::uint32_t>(event.peer)} << 32 |
         static_cast<unsigned>(event.function) << 16 | static_cast<unsigned>(facts.algorithm) << 8 |
         facts.channels;
}

bool Task::misses_kernels(const CommState& comm) const {
  const bool none_comes = event.has(flag::kCopyEngine) || comm.stamps_shifted(plan) || is_recovered;
  if (!is_stamped || none_comes) return false;
  // Sends and receives announce no channels before v4, nor does CollNet.
  return ended_kernels < std::max<std::uint32_t>(event.task_facts.channels, 1);
}

bool Task::awaits_gpu(const CommState& comm) const {
  if (is_next_to_run) return awaits_recovery(comm) && !event.has(flag::kEndUnseen) && !has_children();
  return !only_called && !event.has(flag::kEndUnseen) && !has_children() && misses_kernels(comm) &&
         comm.kernel_plan > 0 && comm.progressed_plan < plan;
}

// One channel's stamps will do.
bool Task::awaits_recovery(const CommState& comm) const {
  return awaited_stamps > 0 && ended_kernels == 0 && comm.work_counters;
}

// A ring has one operation each way on a channel, and a send or receive has one.
bool Task::has_all_ops(const CommState& comm) const {
  const unsigned channels = event.task_facts.channels;
  if (channels == 0) return false;
  if (event.kind == Kind::kP2p) return comm.info.abi >= 4 && ended_ops == channels;
  return event.task_facts.algorithm == Name::kRing && ended_ops == 2 * channels;
}

Nanos Task::patience(const CommState& comm, bool blocked, bool hurry) const {
  if (has_open_children()) return kForever;
  if (only_called) {
    if (CommState::Call{event.origin, api_group}.precedes(comm.launched_call)) return kQuietWhenLikely;
    const bool expected = event.function == Name::kBroadcast || comm.has_api_only_calls;
    return blocked ? kForever : expected || hurry ? kQuietWhenUnsure : kLaunchDelay;
  }
  if (event.has(flag::kCopyEngine)) return kQuietWhenLikely;

  if (awaits_recovery(comm)) return hurry ? kQuietWhenUnsure : kGpuBacklog;

  const bool overtaken = comm.progressed_plan > plan;
  if (misses_kernels(comm)) {
    if (blocked && !overtaken) return kForever;
    return awaits_gpu(comm) ? kGpuBacklog : kQuietWhenUnsure;
  }
  if (has_all_ops(comm)) return kQuietWhenComplete;
  // From v4 the proxy starts all of a task's operations together, as soon as it is handed them.
  if (overtaken || ended_kernels > 0 || (ended_ops > 0 && comm.info.abi >= 4)) return kQuietWhenLikely;
  if (blocked) return kForever;
  return ended_ops > 0 || is_to_self() || comm.info.nodes == 1 ? 2 * kQuietWhenLikely : kQuietWhenUnsure;
}

bool Task::stamps_are_wrong(const CommState& comm) const {
  if (event.has(flag::kBadGpuStamps)) return true;
  if (is_recovered && ended_kernels == 0) return open_kernels == 0 && !is_next_to_run;
  const bool are_of_later_task =
      plan < comm.caught_up.plan && gpu.end > comm.caught_up.start + kStampTolerance;
  // After a Broadcast only channel 0's stamps are recovered, and the other channels may run for longer.
  const Nanos delivery = lacks_channels() ? last_delivery_on_channel_0 : last_delivery;
  return ended_kernels > 0 &&
         (comm.stamps_shifted(plan) || are_of_later_task || gpu.end + kStampTolerance < delivery);
}

// The proxy posts receives while the GPU still computes. A rank that only receives shows no arrival, so its
// part of a ring begins with the first data.
Span Task::proxy_span() const {
  const TaskFacts& facts = event.task_facts;
  const bool only_receives = facts.algorithm == Name::kRing && involves_all(event.function) &&
                             facts.data_ready == 0 && !has_open_children() && !event.has(flag::kUnfinished);
  return {only_receives && first_delivery < proxy.end ? std::max(proxy.start, first_delivery) : proxy.start,
          proxy.end};
}

// The GPU's clock is placed with some error, but the kernel had begun when it gave or took data.
Nanos Task::kernel_start() const {
  if (const Nanos ready = event.task_facts.data_ready; ready != 0) return std::min(gpu.start, ready);
  return gpu.start < proxy.end ? gpu.start : std::min(first_delivery, proxy.end);
}

Event Task::outcome(const CommState& comm, bool blocked, Nanos now) const {
  Event result = event;
  const bool wrong = stamps_are_wrong(comm);
  if (wrong) result.flags |= flag::kBadGpuStamps;
  // Up to v3 the number of channels is only an upper bound.
  const bool gpu_is_whole = comm.info.abi < 4 || !misses_kernels(comm);

  Span span{event.origin, event.origin};
  const bool has_gpu_span = !gpu.empty() && !wrong && (gpu_is_whole || proxy.empty());
  if (has_gpu_span && shares_launch && event.kind == Kind::kP2p && !proxy.empty()) {
    // The kernel ends with its slowest peer, so only its start is this one's.
    span = {std::max(kernel_start(), proxy.start), proxy.end};
    result.source = Source::kProxy;
    result.task_facts.data_ready = span.start;
  } else if (has_gpu_span) {
    span = gpu;
    if (lacks_channels()) span.end = std::max(span.end, last_delivery);
    result.source = gpu_source;
    if (!gpu_is_whole) result.flags |= flag::kPartial;
    if (shares_launch) result.flags |= flag::kSharedKernel;
  } else if (!proxy.empty()) {
    span = proxy_span();
    result.source = Source::kProxy;
  }

  const bool queued =
      !has_children() && comm.progressed_plan <= plan && !only_called && (blocked || awaits_gpu(comm));
  const bool is_held_in_call = in_call && now - event.origin >= kQuietWhenLikely;
  if (has_open_children() || queued || is_held_in_call) result.flags |= flag::kUnfinished;
  if (queued || (queued_ops > 0 && result.waiting_for == kUnknownWait)) result.waiting_for = kQueueWait;
  if (result.has(flag::kUnfinished)) span.end = std::max(span.end, now);
  result.start = span.start;
  result.end = std::max(span.start, span.end);
  return result;
}

}  // namespace ringside
