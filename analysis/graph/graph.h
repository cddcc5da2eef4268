// A job as a graph: kernels that meet, joined by each rank's own work.
//
//             work          wait   transfer    work
//   rank 0  ---------->[ . . . . . |========]------->[
//   rank 1  ---------------------->[========]------->[
//                     arrival    start     end
//
// A kernel starts when the last of its meeting has arrived. It arrives when its rank has done the work before
// it, and the communicator's previous kernel has ended. That work counts from the earlier events that the GPU
// really waited for, so where computing overlaps a kernel, it counts from that kernel's arrival and not from
// its end.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/observe/observations.h"

namespace ringside::analysis {

// Some arrivals and ends of the last few kernels. Bit 2n is the end of the one n + 1 back, and the next its
// arrival.
using Events = std::uint64_t;
constexpr Index kKernelsBack = 32;
constexpr Events kEnds = 0x5555555555555555;
constexpr Events end_of(Index back) { return Events{1} << 2 * (back - 1); }

// The own work before a kernel.
struct Edge {
  enum class Sight : std::uint8_t {
    kSeen,
    kQueued,  // it was done at some time before the previous kernel ended
    kUnseen,  // it has a hole, or its ends are not known
  };

  Events after = 0;
  float work = 0;           // at least
  float more_work = 0;      // by which queued work may have been longer
  float work_of_layer = 0;  // where it is a prefetch, and that is known
  float usual = NAN;        // of like ranks at the same call, if theirs and its own are seen
  float late_call = 0;      // for how much longer than them its GPU was without the call
  Index site = 0;           // the same in each step, and for like ranks
  Index step = kNoIndex;
  Index after_sibling = kNoIndex;  // a kernel of another timeline, whose end it comes after too
  std::uint8_t queued_behind = 0;  // how far back its communicator's previous kernel is; 0 if there is none
  Sight sight = Sight::kUnseen;
  bool is_called_ahead = false;  // most like ranks called it before their previous kernel had ended

  // It is seen, or follows from that of a like rank.
  bool has_work() const { return sight == Sight::kSeen || (sight == Sight::kQueued && work > 0); }
  // Of some time in which the GPU may have worked unseen: half, or all if a layer takes that long.
  float likely_work_in(float time) const { return std::clamp(2 * work_of_layer - time, time / 2, time); }
  bool is_compared() const { return !std::isnan(usual); }
  double excess() const { return is_compared() ? work - usual : 0; }
};

// From the end of one of the witness's kernels to that of another.
struct Step {
  Index from, to;
  Period period;
  bool is_usual = false;    // it is a whole step, with the same calls as most
  bool hides_work = false;  // it is not, and most of it is a hole, as where stamps were lost

  double length() const { return static_cast<double>(period.length()); }
};

// Of a graph's steps.
struct Stretch {
  Index first = 0, last = 0;

  Index size() const { return last - first; }
  bool contains(Index step) const { return first <= step && step < last; }
};

struct Graph {
  // An arrival, or the end of a meeting's kernels.
  struct Node {
    Index index : 31;
    bool is_meeting : 1;
  };

  Period period() const {
    return steps.empty() ? Period{} : Period{steps.front().period.start, steps.back().period.end};
  }

  // By the witness's clock.
  Period period_of(const Step& first, const Step& last) const {
    const Nanos offset = seen.timelines[seen.witness].clock_offset;
    return {first.period.start + offset, last.period.end + offset};
  }

  Stretch whole_run() const { return {0, static_cast<Index>(steps.size())}; }
  // Those that overlap a period of the common clock.
  Stretch steps_in(Period period) const;
  double time_in_nccl(const Step& step) const;  // of the witness
  double time_in(Stretch stretch) const;
  double time_in(std::span<const Index> some_steps) const;
  double run_ns() const { return time_in(whole_run()); }

  const Observations& seen;
  std::vector<Step> steps{};  // without the job's start; where no steps are found, equal runs of kernels
  bool has_whole_steps = false;
  Index kernels_in_step = 0;  // of the witness
  std::vector<Edge> edges{};  // by kernel
  Index sites = 0;
  std::vector<float> typical_work{};  // by site; at most, where arrivals are ranges
  std::vector<Node> order{};          // each after all that it needs
};

Graph graph_of(const Observations& seen);

// The latest of those events before a kernel. `time_of` takes a kernel, and whether its end is meant.
template <typename TimeOf>
auto latest_of(Events events, Index kernel, TimeOf time_of) {
  decltype(time_of(kernel, true)) latest = -kForever;
  for (; events != 0; events &= events - 1) {
    const int bit = std::countr_zero(events);
    latest = std::max(latest, time_of(kernel - 1 - bit / 2, bit % 2 == 0));
  }
  return latest;
}

}  // namespace ringside::analysis
