#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/like_links.h"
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

bool rests_on_own_time(const Finding& finding) {
  using enum LateRank::Part;
  const auto* late = finding.as<LateRank>();
  return late && (late->part == kHost || late->part == kGpu || late->part == kHiddenByGraphs);
}

// Null unless a link into a suspect takes longer than its like by all of the finding's cost.
const Comparison* link_that_explains(const Finding& finding, const std::vector<Comparison>& comparisons) {
  const auto found = std::ranges::find_if(comparisons, [&](const Comparison& one) {
    return std::ranges::count(finding.suspects, one.link->receiver->owner->number) > 0 &&
           one.wire > threshold::kSlowLinkRatio * one.typical && one.wire - one.typical >= finding.cost_ns &&
           !has_gpu_times(*one.link->sender);
  });
  return found == comparisons.end() ? nullptr : &*found;
}

}  // namespace

// A sender's GPU goes on while its proxy still sends, so a slower link hides some of the sender's own time.
// If that sender is the only peer, its receiver then seems to have more.
void doubt_receivers_of_slower_links(const Job& job, Verdict& verdict) {
  const auto has_third_node = [](const Comm& comm) { return comm.nodes.size() > 2; };
  if (job.is_sampled() || std::ranges::any_of(job.comms, has_third_node) ||
      std::ranges::none_of(verdict.findings, rests_on_own_time))
    return;
  const std::vector<Comparison> comparisons =
      compare_links(job, [](const Rank& /*rank*/) { return kAlways; });
  for (Finding& finding : std::exchange(verdict.findings, {})) {
    if (const Comparison* slower =
            rests_on_own_time(finding) ? link_that_explains(finding, comparisons) : nullptr) {
      verdict.add(doubt::RankOrItsLink{named(*slower->link->receiver->owner),
                                       named(*slower->link->sender->owner), finding.cost_share,
                                       slower->wire / std::max(slower->typical, 1.0)});
    } else {
      verdict.add(std::move(finding));
    }
  }
}

void doubt_lateness(const Job& job, const Timing& timing, Verdict& verdict) {
  const Stragglers& stragglers = timing.stragglers;
  const bool found_nothing = verdict.findings.empty();
  if (found_nothing && job.is_sampled() && std::ranges::any_of(job.ranks, waits_unseen_in_samples)) {
    verdict.add(doubt::SampledReceives{});
  } else if (!stragglers.untimed.empty()) {
    verdict.add(doubt::TooFewArrivals{stragglers.untimed, std::ranges::all_of(job.ranks, had_gpu_timing)});
  } else if (found_nothing && job.is_one_node() && !job.without_gpu_timing().empty()) {
    verdict.add(doubt::UnseenOnNvlink{});
  }
  if (found_nothing) note_near_misses(stragglers, verdict);
  verdict.least_cost = threshold::kLeastCost + stragglers.sampling_margin;
  if (found_nothing && verdict.least_cost > threshold::kThinSamplesCost)
    verdict.add(doubt::TooFewSamples{verdict.least_cost});
}

}  // namespace ringside::analysis
