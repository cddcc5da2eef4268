// Events as a map holds them.
#pragma once

#include <optional>

#include "common/model/event.h"

namespace ringside {

// What files and maps say of an event's communicator.
struct StoredComm {
  std::uint64_t hash = 0;
  int ranks = 0;  // 0 if NCCL does not say
};

// An event that has been read back. Its names are those of its file or map, and `event.comm` is not used.
struct StoredEvent {
  Event event;
  StoredComm comm;
  std::uint32_t weight = 1;
};

// With no weight yet. `unix_offset` is added to its times.
ringside_sample sample_of(const Event& event, StoredComm comm, Nanos unix_offset);
// With Unix times. The sample may hold anything.
StoredEvent event_of(const ringside_sample& sample);

inline Nanos end_of(const ringside_sample& sample) {
  return sample.start_unix_ns + static_cast<Nanos>(sample.duration_ns);
}

// By Wait.
inline std::array<std::uint64_t, kTimedWaits> waits_of(const ringside_sample& sample) {
  return {sample.wait_gpu_ns, sample.wait_credit_ns, sample.wait_wire_ns, sample.wait_flush_ns};
}

inline bool is_pending(const ringside_sample& open) { return is_open(open.flags) && open.start_unix_ns > 0; }

inline bool is_timed_task(const ringside_sample& sample) {
  return is_task(Kind{sample.kind}) && is_timed(Source{sample.duration_source}, sample.flags);
}

// From a task's arrival to its end, where the arrival is known.
std::optional<Nanos> blocked_time(const ringside_sample& task);

}  // namespace ringside
