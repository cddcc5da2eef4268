#include "analysis/detect/candidates.h"

#include "analysis/detect/thresholds.h"
#include "analysis/observe/nodes.h"

namespace ringside::analysis {

Candidate candidate_in(const Graph& graph, Stretch stretch, std::span<const Index> suspects,
                       FaultTraits traits) {
  const auto [is_plain, is_of_work] = traits;
  Candidate candidate;
  candidate.is_plain = is_plain;
  double lasting = 0;
  for (Index step = 0; step < graph.steps.size(); ++step) {
    const auto is_seen = [&, period = graph.steps[step].period](Index suspect) {
      const Timeline& timeline = graph.seen.timelines[suspect];
      const Nanos middle = period.end - period.length() / 2 + timeline.clock_offset;
      return timeline.rank->process->has_traced({middle, middle});
    };
    if ((is_of_work && graph.steps[step].hides_work) || !std::ranges::all_of(suspects, is_seen)) continue;
    candidate.run_ns += graph.steps[step].length();
    (stretch.contains(step) ? candidate.steps : candidate.steps_without).push_back(step);
    if (stretch.contains(step)) lasting += graph.steps[step].length();
  }
  if (!suspects.empty()) blame(graph.seen, suspects, candidate.finding);
  const bool is_brief = lasting < candidate.run_ns * (is_plain ? 0.25 : threshold::kEpisodePart);
  const double share = (is_plain ? threshold::kLeastCost : threshold::kLeastCostAmidNoise) +
                       (is_brief ? threshold::kLeastCost : 0);
  candidate.least_cost_ns =
      lasting == 0 ? HUGE_VAL : std::max<double>(share * lasting, is_plain ? 0 : threshold::kSchedulerDelay);
  candidate.finding.period = graph.period_of(graph.steps[stretch.first], graph.steps[stretch.last - 1]);
  candidate.finding.comm =
      named(graph.seen.job->world ? *graph.seen.job->world : graph.seen.job->comms.front());
  return candidate;
}

void blame(const Observations& seen, std::span<const Index> timelines, Finding& finding) {
  auto ranks = transformed(timelines, [&](Index timeline) { return seen.timelines[timeline].rank; });
  std::ranges::sort(ranks, {}, &Rank::number);
  finding.rank = named(*ranks.front());
  finding.suspects = transformed(ranks, &Rank::number);
  if (std::ranges::any_of(ranks, [&](const Rank* rank) { return rank->host() != ranks.front()->host(); }))
    finding.rank = {};
}

std::vector<Index> suspects_in(const Observations& seen, Index node, double delay_ns) {
  const std::optional<Index> caller = late_caller_in(seen, node, delay_ns);
  return caller ? std::vector{*caller} : seen.nodes[node];
}

}  // namespace ringside::analysis
