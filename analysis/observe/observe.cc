#include <algorithm>

#include "analysis/observe/nodes.h"
#include "analysis/observe/pipelines.h"
#include "analysis/observe/sources.h"
#include "analysis/observe/step_times.h"

namespace ringside::analysis {
namespace {

void add_timelines(Observations& seen, const Clocks& clocks) {
  for (const Rank& rank : seen.job->ranks) {
    seen.timeline_numbers[&rank] = static_cast<Index>(seen.timelines.size());
    seen.timelines.push_back(
        {.rank = &rank, .node = kNoIndex, .clock_offset = clocks.of(*rank.process).offset});
  }
  for (const Timeline& timeline : seen.timelines) {
    if (timeline.node != kNoIndex) continue;
    std::vector<Index>& node = seen.nodes.emplace_back();
    for (const Rank* rank : hidden_with(*timeline.rank))
      if (Timeline& other = seen.timelines[seen.timeline_of(*rank)]; other.node == kNoIndex) {
        other.node = static_cast<Index>(seen.nodes.size() - 1);
        node.push_back(seen.timeline_of(*rank));
      }
  }
}

void number_stages(Observations& seen) {
  const std::vector<std::vector<const Rank*>> stages = pipeline_stages(*seen.job);
  seen.stages = std::max<Index>(stages.size(), 1);
  for (Index stage = 0; stage < stages.size(); ++stage)
    for (const Rank* rank : stages[stage]) seen.timelines[seen.timeline_of(*rank)].stage = stage;
}

void add_steps(Observations& seen) {
  const Rank& witness = witness_of(*seen.job);
  seen.witness = seen.timeline_of(witness);
  const Timeline& timeline = seen.timelines[seen.witness];
  std::vector<const Op*> calls = last_calls_of_steps(witness);
  std::ranges::sort(calls);
  for (Index index = timeline.first; index < timeline.last; ++index)
    seen.kernels[index].ends_step = std::ranges::binary_search(calls, seen.kernels[index].op);
  seen.has_job_start = timeline.first < timeline.last && seen.kernels[timeline.first].op->seq() == 0;
}

}  // namespace

Index Observations::add_meeting(std::span<const Index> members) {
  met.insert(met.end(), members.begin(), members.end());
  meeting_starts.push_back(static_cast<Index>(met.size()));
  return static_cast<Index>(meeting_starts.size() - 2);
}

Observations observe(const Job& job) {
  Observations seen{.job = &job};
  const Clocks clocks = estimate_clocks(job);
  add_timelines(seen, clocks);
  if (job.is_sampled()) {
    add_sampled_kernels(seen);
    return seen;
  }
  std::size_t ops = 0;
  for (const Comm& comm : job.comms)
    for (const CommMember* member : comm.members) ops += member->ops.size();
  seen.kernels.reserve(ops);
  for (Index timeline = 0; timeline < seen.timelines.size(); ++timeline) add_kernels(seen, timeline);
  add_meetings(seen, clocks);
  note_waits_for_siblings(seen);
  note_late_calls(seen);
  number_stages(seen);
  add_steps(seen);
  add_unrecorded_stops(seen);
  return seen;
}

}  // namespace ringside::analysis
