// The stages in a row: observe, graph, replay, and then the findings that gain enough.
#include <numeric>

#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/replay/breakdown.h"

namespace ringside::analysis {
namespace {

// Each takes several replays.
constexpr std::size_t kMostCandidates = 32;

std::vector<const Fault*> faults_of(const std::vector<Candidate>& candidates) {
  return transformed(candidates, [](const Fault& fault) { return &fault; });
}

// Any of the rest could hide the gain from those, so they are mended along with the last.
void keep_largest(std::vector<Candidate>& candidates) {
  if (candidates.size() <= kMostCandidates) return;
  std::ranges::stable_sort(candidates, std::greater(), [](const Candidate& one) {
    return std::transform_reduce(
        one.mend.begin(), one.mend.end(), one.unrecorded_ns, std::plus(), [](const Saving& saving) {
          return static_cast<double>(saving.work + saving.transfer + saving.hidden_transfer);
        });
  });
  Candidate& rest = candidates[kMostCandidates];
  for (const Candidate& one : std::span(candidates).subspan(kMostCandidates + 1))
    rest.mend.insert(rest.mend.end(), one.mend.begin(), one.mend.end());
  rest.least_cost_ns = HUGE_VAL;
  candidates.resize(kMostCandidates + 1);
}

void note_near_miss(const Candidate& candidate, double cost, Candidates& candidates) {
  const Finding& finding = candidate.finding;
  if (cost < threshold::kLeastCost * candidate.run_ns || !finding.rank.has_file) return;
  if (finding.as<LateRank>())
    candidates.near_misses.emplace_back(doubt::SmallLateness{finding.rank, cost / candidate.run_ns});
  if (const auto* stall = finding.as<Stall>(); stall && stall->stops.size() == 1)
    candidates.near_misses.emplace_back(doubt::SingleDelay{finding.rank, cost});
}

std::vector<Candidate> those_that_cost_enough(Replay& replay, Candidates& candidates) {
  keep_largest(candidates.all);
  const std::vector<double> costs = least_costs(replay, faults_of(candidates.all));
  std::vector<Candidate> kept;
  std::set<int> at_slow_links;  // those are the first candidates
  for (std::size_t at = 0; at < costs.size(); ++at) {
    Candidate& candidate = candidates.all[at];
    const std::vector<int>& ranks = candidate.finding.suspects;
    const double cost = costs[at] + candidate.unrecorded_ns;
    // A slow link keeps the proxies at its ends busy, so slight lateness there must cost enough beside it.
    if (candidate.finding.as<LateRank>() && !candidate.is_plain &&
        std::ranges::find_first_of(ranks, at_slow_links) != ranks.end() &&
        least_cost_after(replay, {}, candidate) < candidate.least_cost_ns)
      continue;
    if (candidate.finding.as<SlowLink>() && cost >= candidate.least_cost_ns)
      at_slow_links.insert(ranks.begin(), ranks.end());
    cost >= candidate.least_cost_ns ? kept.push_back(std::move(candidate))
                                    : note_near_miss(candidate, cost, candidates);
  }
  // What a candidate that costs little would save is not the doing of a straggler that moves.
  std::vector<const Mend*> mends = mends_of(faults_of(kept));
  std::ranges::copy(mends_of(faults_of(candidates.all)), std::back_inserter(mends));
  if (std::ranges::none_of(kept, [](const Candidate& one) { return one.finding.as<MovingStraggler>(); }))
    // It counts if it would without the other faults.
    if (std::optional<Candidate> moving = moving_straggler(replay.graph(), mends);
        moving && least_cost_after(replay, mends, *moving) >= moving->least_cost_ns)
      kept.push_back(std::move(*moving));
  return kept;
}

Finding priced(const Graph& graph, const Candidate& candidate, const Cost& cost) {
  const auto share_of = [&](double nanoseconds) {
    return std::min((nanoseconds + candidate.unrecorded_ns) / candidate.run_ns, 1.0);
  };
  const double lasting = std::max(graph.time_in(candidate.steps), 1.0);
  Finding finding = candidate.finding;
  finding.cost_ns = cost.likely + candidate.unrecorded_ns;
  finding.cost_share = share_of(cost.likely);
  finding.cost = {.is_measured = cost.is_measured || candidate.mend.empty(),
                  .least_share = share_of(cost.least),
                  .most_share = share_of(cost.most),
                  .share_alone = share_of(cost.alone),
                  .episode_share = !finding.as<Stall>() && candidate.unrecorded_ns == 0
                                       ? std::clamp(cost.likely / lasting, finding.cost_share, 1.0)
                                       : finding.cost_share};
  return finding;
}

}  // namespace

void find_slowness(const Job& job, Verdict& verdict) {
  const Observations seen = observe(job);
  const Graph graph = graph_of(seen);
  const Excess excess = excess_in(graph);
  Replay replay(graph);

  Candidates candidates;
  add_starved_rank(graph, candidates);
  add_slow_links(graph, excess, candidates);
  add_slow_network(graph, candidates);
  add_stalls(graph, excess, candidates);
  add_late_ranks(graph, excess, candidates);
  add_heavy_stages(graph, excess, candidates);
  const std::vector<Candidate> kept = those_that_cost_enough(replay, candidates);

  const std::vector<Cost> costs = costs_of(replay, faults_of(kept));
  std::vector<Finding> findings;
  const Candidate* worst = nullptr;
  for (std::size_t at = 0; at < kept.size(); ++at) {
    // The steps' own times can show that a fault costs less than its replay says.
    if (costs[at].is_measured && costs[at].most + kept[at].unrecorded_ns < kept[at].least_cost_ns &&
        kept.size() == 1)
      continue;
    findings.push_back(priced(graph, kept[at], costs[at]));
    if (!kept[at].steps.empty() && (!worst || costs[at].likely > costs[worst - kept.data()].likely))
      worst = &kept[at];
  }
  describe_lateness(graph, excess, findings);
  if (findings.empty())
    for (Doubt& doubt : candidates.near_misses) verdict.add(std::move(doubt));
  add_timing_doubts(replay, excess, !findings.empty(), verdict);
  for (Finding& finding : findings) verdict.add(std::move(finding));

  if (std::ranges::none_of(graph.steps, &Step::is_usual)) return;
  verdict.breakdown = breakdown_of(replay, mends_of(faults_of(kept)));
  verdict.slow_step = worst ? draw_slow_step(graph, worst->steps, worst->finding.suspects)
                            : draw_slow_step(graph, candidate_in(graph, graph.whole_run(), {}, {}).steps, {});
}

}  // namespace ringside::analysis
