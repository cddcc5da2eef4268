#include "analysis/report/steps.h"

#include <unordered_map>

#include "analysis/observe/lateness.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

struct RankInStep {
  std::uint32_t step;
  Period period;
  std::vector<Period> in_nccl;
  double lateness = 0;
};

// In order of time. Of those with one number, as after a restart of the count, the latest stays.
std::vector<RankInStep> steps_of(const Process& process) {
  std::map<std::uint32_t, Period> by_number;
  for (const CaptureHeader& capture : process.captures)
    for (const auto& [step, period] : capture.training_steps)
      if (Period& known = by_number[step]; period.end > known.end) known = period;
  std::vector<RankInStep> steps;
  steps.reserve(by_number.size());
  for (const auto& [step, period] : by_number) steps.push_back({step, period});
  std::ranges::sort(steps, {}, [](const RankInStep& one) { return one.period.end; });
  return steps;
}

RankInStep* step_of(const Op& op, std::vector<RankInStep>& steps) {
  const auto found =
      std::ranges::lower_bound(steps, op.call, {}, [](const RankInStep& one) { return one.period.end; });
  return found != steps.end() && found->period.start <= op.call ? &*found : nullptr;
}

}  // namespace

std::vector<StepRow> step_rows(const Job& job) {
  std::unordered_map<const Rank*, std::vector<RankInStep>> by_rank;
  for (const Rank& rank : job.ranks) {
    std::vector<RankInStep> steps = steps_of(*rank.process);
    if (steps.empty()) continue;
    for (const CommMember* member : rank.members)
      for (const Op& op : member->ops)
        if (RankInStep* step = step_of(op, steps); step && op.shape->has_span())
          step->in_nccl.push_back({op.arrival, op.end()});
    by_rank[&rank] = std::move(steps);
  }
  if (by_rank.empty()) return {};
  for (const Comm& comm : job.comms)
    for_each_lateness(comm, [&](const Lateness& one) {
      if (RankInStep* step = step_of(*one.rank_op.op, by_rank[one.rank_op.member->owner]))
        step->lateness += one.late;
    });

  struct AllRanks {
    StepRow row;
    std::vector<double> durations, communications;
  };
  std::map<std::uint32_t, AllRanks> by_step;
  for (const Rank& rank : job.ranks) {
    for (RankInStep& own : by_rank[&rank]) {
      AllRanks& all = by_step[own.step];
      all.durations.push_back(static_cast<double>(own.period.end - own.period.start));
      all.communications.push_back(time_within(united(std::move(own.in_nccl)), {0, kForever}));
      if (own.lateness > all.row.lateness) all.row = {.latest_rank = rank.number, .lateness = own.lateness};
    }
  }
  std::vector<StepRow> rows;
  rows.reserve(by_step.size());
  for (auto& [step, all] : by_step)
    rows.push_back({step, all.durations.size(), percentile(all.durations, 50),
                    percentile(all.communications, 50), all.row.latest_rank, all.row.lateness});
  return rows;
}

}  // namespace ringside::analysis
