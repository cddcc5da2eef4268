// What the parts of the joiner share.
#pragma once

#include <algorithm>

#include "plugin/capture/capture.h"
#include "plugin/join/communicators.h"

namespace ringside {

// NCCL never says that a task is over, so the joiner waits for quiet. See docs/durations.md.
constexpr Nanos kQuietWhenComplete = 10 * kMillisecond;  // all that was announced has ended
constexpr Nanos kQuietWhenLikely = 100 * kMillisecond;   // nothing more is expected
constexpr Nanos kQuietWhenUnsure = 750 * kMillisecond;
// The host may be this far ahead of its GPU.
constexpr Nanos kGpuBacklog = 30 * kSecond;
// From NCCL 2.31, each stamp that never comes costs its profiler thread time and memory for good.
constexpr std::size_t kMostOverdueReports = 64;

struct Span {
  Nanos start = kForever, end = 0;

  bool empty() const { return start == kForever; }
  void cover(Nanos from, Nanos to) {
    start = std::min(start, from);
    end = std::max(end, to);
  }
};

// A trace's share of time: it holds the tasks that were called in it.
struct Window {
  Nanos from = 0, to = 0;

  bool contains(Nanos time) const { return time >= from && time < to; }
  bool holds(const Event& event) const { return contains(event.origin) && !event.has(flag::kLeftOut); }
};

// Which operations count as stalled.
struct Stall {
  Nanos since = 0;        // their task has not moved after this
  Nanos moved_after = 0;  // but it, and its communicator, had after this

  bool matches(Nanos last_activity, const CommState& comm) const {
    return last_activity <= since && std::min(last_activity, comm.last_progress) >= moved_after;
  }
};

struct JoinContext {
  Capture& capture;
  const TickClock& clock;
  EventSink& sink;
  Communicators comms{};
  std::uint64_t bad_gpu_stamps = 0;

  Nanos time_of(const Record& record) const { return clock.to_time(record.ticks); }
  void emit(const Event& event) { emit(event, sink); }
  void emit(const Event& event, EventSink& to) { to.on_event(event, comms[event.comm].info); }

  // Whether a record that shapes the picture has been dropped since `time`.
  bool lost_since(Nanos time) const { return is_since(capture.losses.last_structural.get(), time); }
  bool lost_task_since(Nanos time) const { return is_since(capture.losses.last_task.get(), time); }
  bool is_since(Ticks moment, Nanos time) const { return moment != 0 && clock.to_time(moment) >= time; }
};

}  // namespace ringside
