// A pipeline's stages make different calls, so they are compared by all their work in a step.
#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/observe/lateness.h"

namespace ringside::analysis {
namespace {

// In one step.
struct Load {
  double least = 0, most = 0;
  double without_call = 0;
  double hidden = 0;  // that it may have computed while a prefetch waited for a slower replica
};

// Work that counts from before the previous arrival was partly counted there.
Load load_before(const Graph& graph, Index index) {
  const Kernel& kernel = graph.seen.kernels[index];
  if (kernel.follows_hole) return {0, HUGE_VAL};
  const Kernel& before = graph.seen.kernels[index - 1];
  const double work = std::clamp<double>(static_cast<double>(kernel.arrival - before.arrival), 0,
                                         std::max(graph.edges[index].work, 0.0F));
  return {work, work + kernel.arrival_range, kernel.time_without_call(work),
          before.may_be_prefetch ? before.wait : 0};
}

// That of the replica with the least, as one bad rank makes no heavy stage.
std::vector<Load> loads_of(const Graph& graph, const Excess& excess, const std::vector<Index>& stage) {
  std::vector<Load> lightest(graph.steps.size(), {HUGE_VAL, HUGE_VAL});
  for (const Index timeline : stage) {
    std::vector<Load> loads(graph.steps.size());
    for_each_edge(graph, timeline, graph.whole_run(), [&](Index index, const Edge& edge) {
      const Load own = load_before(graph, index);
      const double stop = excess.stop_before(index);
      Load& sum = loads[edge.step];
      sum = {sum.least + own.least - stop, sum.most + own.most - stop, sum.without_call + own.without_call,
             sum.hidden + own.hidden};
    });
    for (std::size_t step = 0; step < loads.size(); ++step)
      if (loads[step].most > 0 && loads[step].most < lightest[step].most) lightest[step] = loads[step];
  }
  for (Load& load : lightest) load.most += load.hidden;
  return lightest;
}

// What each surely did beyond the typical other stage, at that end of the other's range.
ExcessTable excess_of_stages(const Graph& graph, const std::vector<std::vector<Load>>& loads,
                             double Load::*end) {
  std::vector<std::vector<float>> rows(loads.size(), std::vector<float>(graph.steps.size(), NAN));
  for (std::size_t step = 0; step < graph.steps.size(); ++step) {
    const auto has_hole = [step](const std::vector<Load>& stage) { return stage[step].most == HUGE_VAL; };
    if (!graph.steps[step].is_usual || std::ranges::any_of(loads, has_hole)) continue;
    const Peers peers(transformed(loads, [&](const std::vector<Load>& stage) { return stage[step].*end; }));
    for (std::size_t stage = 0; stage < loads.size(); ++stage)
      rows[stage][step] =
          static_cast<float>(loads[stage][step].least - peers.typical_beside(loads[stage][step].*end));
    // Receives hide the most in the first stage, so the last is also held against the one before it.
    double others = loads.end()[-2][step].*end;
    for (const auto& stage : std::span(loads).first(loads.size() - 1))
      others = std::max(others, stage[step].least);
    rows.back()[step] = std::max(rows.back()[step], static_cast<float>(loads.back()[step].least - others));
  }
  std::vector<ExcessTable::Owner> owners;
  for (Index stage = 0; stage < loads.size(); ++stage) owners.emplace_back(0, stage);
  return {graph, std::move(rows), std::move(owners)};
}

// Stages differ by design, but their GPUs keep their pace.
bool has_changed_pace(const Graph& graph, Stretch stretch) {
  return stretch.size() < threshold::kEpisodePart * static_cast<double>(graph.steps.size());
}

Candidate candidate_for(const Graph& graph, const std::vector<Index>& stage, const std::vector<Load>& loads,
                        const std::vector<float>& excess, const std::vector<float>& most_excess,
                        Stretch stretch) {
  double work = 1, without_call = 0, extra = 0, most_extra = 0;
  for (Index step = stretch.first; step < stretch.last; ++step) {
    if (std::isnan(excess[step])) continue;
    work += loads[step].least;
    without_call += loads[step].without_call;
    extra += excess[step];
    most_extra += most_excess[step];
  }
  // A late host delays only what it calls late.
  const bool by_host = without_call >= extra / 2;
  const bool is_plain = !by_host && has_changed_pace(graph, stretch);
  Candidate candidate = candidate_in(graph, stretch, stage, {is_plain, /*is_of_work=*/true});
  for (const Index timeline : stage) {
    // A replica whose host is later still keeps the rest of its lateness.
    double own_without_call = 0;
    for_each_edge(graph, timeline, stretch, [&](Index index, const Edge& edge) {
      if (!std::isnan(excess[edge.step])) own_without_call += load_before(graph, index).without_call;
    });
    for_each_edge(graph, timeline, stretch, [&](Index index, const Edge& /*edge*/) {
      const Load own = load_before(graph, index);
      const double share =
          by_host ? own.without_call / std::max(without_call, own_without_call) : own.least / work;
      candidate.mend.push_back({.kernel = index, .work = static_cast<float>(share * extra)});
    });
  }
  LateRank late = details_of(graph, stage.front(), candidate);
  for (Saving& saving : candidate.mend)
    saving.hidden_work = saving.work * static_cast<float>(most_extra / extra - 1);
  candidate.is_certain = true;
  if (late.part != LateRank::Part::kUnknown)
    late.part = by_host ? LateRank::Part::kHost : LateRank::Part::kGpu;
  late.are_all_late = graph.seen.nodes[graph.seen.timelines[stage.front()].node].size() < stage.size();
  candidate.finding.details = std::move(late);
  return candidate;
}

// A stage on one host cannot be told from a slow host. The first and the last have work of their own, such as
// the loss, so there a GPU that was always slow is given the benefit of the doubt.
bool may_be_its_hardware(const Graph& graph, const Candidate& candidate, Index stage, Stretch stretch) {
  const auto is_there = [&](const Rank& rank) { return rank.host() == candidate.finding.rank.host; };
  if (!candidate.finding.rank.has_file ||
      (candidate.finding.suspects.size() > 1 && std::ranges::all_of(graph.seen.job->ranks, is_there)))
    return false;
  return (stage != 0 && stage + 1 != graph.seen.stages) || has_changed_pace(graph, stretch) ||
         candidate.finding.as<LateRank>()->part == LateRank::Part::kHost;
}

}  // namespace

void add_heavy_stages(const Graph& graph, const Excess& excess, Candidates& candidates) {
  const Observations& seen = graph.seen;
  if (seen.stages < 2) return;
  std::vector<std::vector<Index>> stages(seen.stages);
  for (Index timeline = 0; timeline < seen.timelines.size(); ++timeline)
    stages[seen.timelines[timeline].stage].push_back(timeline);
  const auto loads = transformed(stages, [&](const auto& stage) { return loads_of(graph, excess, stage); });
  const ExcessTable table = excess_of_stages(graph, loads, &Load::most),
                    at_most = excess_of_stages(graph, loads, &Load::least);
  for (Index stage = 0; stage < seen.stages; ++stage) {
    const std::optional<ExcessTable::Lateness> lateness = table.lateness_of(stage);
    if (!lateness && stage == 0) candidates.near_misses.emplace_back(doubt::TooFewWholeSteps{});
    if (!lateness || !lateness->is_beyond_chance) continue;
    Candidate candidate =
        candidate_for(graph, stages[stage], loads[stage], table[stage], at_most[stage], lateness->stretch);
    if (!may_be_its_hardware(graph, candidate, stage, lateness->stretch)) {
      candidate.finding.rank = {};
      candidate.finding.details =
          Imbalance{.stage = {{static_cast<int>(stage), static_cast<int>(seen.stages)}},
                    .replicas = static_cast<int>(stages[stage].size()),
                    .work = candidate.finding.as<LateRank>()->work};
    }
    candidates.all.push_back(std::move(candidate));
  }
}

}  // namespace ringside::analysis
