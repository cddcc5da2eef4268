#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

// In a trace a receive arrives with the sends of its group, which samples rarely hold too.
bool waits_unseen_in_samples(const Rank& rank) {
  double waited = 0;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->function == Name::kRecv && !op.shape->arrival_known)
        waited += static_cast<double>(op.blocked) * op.shape->weight;
  return waited > threshold::kLeastCost * time_within(rank.process->traced, {0, kForever});
}

bool had_gpu_timing(const Rank& rank) {
  const auto has_stamps = [](const Op& op) {
    return op.shape->source >= Source::kGpu || (op.shape->flags & flag::kBadGpuStamps);
  };
  return std::ranges::any_of(
      rank.members, [&](const CommMember* member) { return std::ranges::any_of(member->ops, has_stamps); });
}

// For a job with no finding.
void note_near_misses(const Stragglers& stragglers, Verdict& verdict) {
  doubt::WithinSamplingError by_chance;
  doubt::UnseenArrivals unsure;
  for (const Straggler& straggler : stragglers.late) {
    if (straggler.may_be_chance) {
      if (straggler.proven_cost >= threshold::kLeastCost) by_chance.ranks.push_back(straggler.rank->number);
    } else if (straggler.proven_cost >= threshold::kLeastNoticed) {
      verdict.add(doubt::SmallLateness{named(*straggler.rank), straggler.proven_cost});
    } else if (straggler.unsure_share >= threshold::kLeastNoticed) {
      unsure.ranks.push_back(straggler.rank->number);
    }
  }
  if (!by_chance.ranks.empty()) verdict.add(by_chance);
  if (!unsure.ranks.empty()) verdict.add(unsure);
  if (const auto& [member, late, share] = stragglers.worst_single_delay;
      share >= threshold::kNotableSingleDelay)
    verdict.add(doubt::SingleDelay{named(*member->owner), late});
}

}  // namespace

void doubt_lateness(const Job& job, const Timing& timing, Verdict& verdict) {
  const Stragglers& stragglers = timing.stragglers;
  const bool found_nothing = verdict.findings.empty();
  if (found_nothing && job.is_sampled() && std::ranges::any_of(job.ranks, waits_unseen_in_samples)) {
    verdict.add(doubt::SampledReceives{});
  } else if (!stragglers.untimed.empty()) {
    verdict.add(doubt::TooFewArrivals{stragglers.untimed, std::ranges::all_of(job.ranks, had_gpu_timing)});
  }
  if (found_nothing) note_near_misses(stragglers, verdict);
  verdict.least_cost = threshold::kLeastCost + stragglers.sampling_margin;
  if (found_nothing && verdict.least_cost > threshold::kThinSamplesCost)
    verdict.add(doubt::TooFewSamples{verdict.least_cost});
}

}  // namespace ringside::analysis
