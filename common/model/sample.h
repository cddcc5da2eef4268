// What a sample says, for those who read maps.
#pragma once

#include <algorithm>
#include <optional>

#include "common/model/event.h"

namespace ringside {

inline Nanos end_of(const ringside_sample& sample) {
  return sample.start_unix_ns + static_cast<Nanos>(sample.duration_ns);
}

// By Wait.
inline std::array<std::uint64_t, kTimedWaits> waits_of(const ringside_sample& sample) {
  return {sample.wait_gpu_ns, sample.wait_credit_ns, sample.wait_wire_ns, sample.wait_flush_ns};
}

// Whether it has yet to end, and its end will be seen.
inline bool is_pending(const ringside_sample& open) {
  return (open.flags & flag::kUnfinished) && !(open.flags & flag::kEndUnseen) && open.start_unix_ns > 0;
}

// Whether it is a whole collective, send or receive with a duration.
inline bool is_timed_task(const ringside_sample& sample) {
  return is_task(Kind{sample.kind}) && Source{sample.duration_source} != Source::kEnqueueOnly &&
         !(sample.flags & (flag::kUnfinished | flag::kPartial | flag::kEndUnseen));
}

// From when the GPU reached a task to its end, where that is known. Every release has given the
// functions in Name the same ids.
inline std::optional<Nanos> blocked_time(const ringside_sample& task) {
  const Source source{task.duration_source};
  if (source != Source::kProxy)
    return source == Source::kEnqueueOnly ? std::nullopt : std::optional<Nanos>(task.duration_ns);
  const Name function{task.function};
  // The other functions pass data on, so when theirs was ready says nothing of their own GPU.
  if (task.data_ready_unix_ns <= 0 || !(involves_all(function) || function == Name::kSend))
    return std::nullopt;
  return end_of(task) - std::clamp(task.data_ready_unix_ns, task.start_unix_ns, end_of(task));
}

}  // namespace ringside
