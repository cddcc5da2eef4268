// What each rank's GPU did, in one form for traces, summaries and samples, with or without GPU stamps.
// What the records leave open is a range of times, or a hole. Later stages do not ask why.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "analysis/job/job.h"

namespace ringside::analysis {

using Index = std::uint32_t;
constexpr Index kNoIndex = std::numeric_limits<Index>::max();

// One rank's part in a collective, or its sends and receives that were launched together.
// Times are by the job's common clock.
struct Kernel {
  const CommMember* member = nullptr;  // null in a sum, like the next
  const Op* op = nullptr;
  std::uint64_t signature = 0;  // equal for ranks that make the same call
  std::uint64_t number = 0;     // of that call
  Nanos call = 0, arrival = 0, end = 0;
  float arrival_range = 0;    // the GPU may have reached it this much later
  float end_range = 0;        // and it may have left this much later
  float wait = 0;             // for the last rank to arrive
  float behind_siblings = 0;  // of the time before it, in which its node waited elsewhere
  float late_call = 0;        // for which one rank of its node had yet to call it
  Index timeline = 0;
  Index awaited_by_node = kNoIndex;  // the kernel whose end it then waited for, where no meeting shows that
  Index meeting = kNoIndex;          // whose kernels must all have arrived before it can end
  bool follows_hole = false;         // the time before it may hold a wait
  bool resumes = false;              // that hole is a gap in its records, or their start
  bool follows_own_collective = false;  // that hole is only collectives of its communicator
  bool has_call = false;                // a graph's replay has none
  bool ends_step = false;               // on the witness
  bool end_may_lag = false;             // its GPU may have left it well before its end
  bool is_of_node = false;              // it arrives with the last rank of its node
  bool is_sum = false;  // of all the rank's kernels in some time, so it does not show how long one delay was
  bool may_be_prefetch = false;  // it brings data for later work, and the GPU may compute meanwhile
  bool is_reduction = false;     // of sharded gradients, which the GPU needs only when the step ends

  double bytes() const { return op ? static_cast<double>(op->shape->bytes) : 0; }
  double transfer() const { return static_cast<double>(end - arrival) - wait; }
  // For how much of the work before it the GPU could have gone on, and the host had not made the call.
  double time_without_call(double work) const {
    return has_call ? std::clamp(work - static_cast<double>(arrival - call), 0.0, std::max(work, 0.0)) : 0;
  }
};

struct Timeline {
  const Rank* rank = nullptr;
  Index first = 0, last = 0;  // its kernels, in the order of their calls
  Index node = 0;
  Index stage = 0;
  Nanos clock_offset = 0;
  double share_unseen = 0;    // of its time, which counts as waiting and may be work
  bool ends_may_lag = false;  // that holds for most of its kernels
};

// A stop that only the network's silence shows.
struct UnrecordedStop {
  std::vector<Index> timelines;  // of which one stopped
  Period period;
  const Comm* comm;
  std::string function;  // in which the others waited
  std::uint64_t seq;
};

struct Observations {
  std::span<const Kernel> kernels_of(const Timeline& timeline) const {
    return std::span(kernels).subspan(timeline.first, timeline.last - timeline.first);
  }
  std::span<const Index> kernels_in(Index meeting) const {
    return std::span(met).subspan(meeting_starts[meeting],
                                  meeting_starts[meeting + 1] - meeting_starts[meeting]);
  }
  Index timeline_of(const Rank& rank) const { return timeline_numbers.at(&rank); }
  const Timeline& timeline_with(const CommMember& member) const {
    return timelines[timeline_of(*member.owner)];
  }
  // That long up to a kernel's arrival, by its own host's clock.
  Period period_before(Index kernel, double length) const {
    const Nanos arrival = kernels[kernel].arrival + timelines[kernels[kernel].timeline].clock_offset;
    return {arrival - static_cast<Nanos>(length), arrival};
  }
  Index add_meeting(std::span<const Index> members);

  const Job* job = nullptr;
  std::vector<Timeline> timelines;
  std::map<const Rank*, Index> timeline_numbers;
  std::vector<Kernel> kernels;
  std::vector<Index> meeting_starts{0}, met;
  // Timelines that can wait for each other unseen, and so cannot be told apart. With GPU stamps each is
  // alone.
  std::vector<std::vector<Index>> nodes;
  Index stages = 1;  // of the pipeline

  Index witness = 0;  // the timeline whose steps count
  bool has_job_start = false;
  std::vector<UnrecordedStop> unrecorded_stops;
  double unrecorded_ns = 0;  // in which those were looked for
};

Observations observe(const Job& job);

inline std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace ringside::analysis
