// What the graph cannot show. Any of these keeps a report from being an all-clear.
#include <numeric>

#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/graph/best_stretch.h"
#include "analysis/observe/nodes.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// A rank is seen in a step if its node's work was compared there, or could be with another stage's. One that
// is seen in under half of the run may have been late in the rest.
std::vector<int> ranks_seen_too_little(const Graph& graph, bool has_findings) {
  std::vector<int> ranks;
  for (const std::vector<Index>& node : graph.seen.nodes) {
    std::vector<bool> is_seen(graph.steps.size()), has_kernel(graph.steps.size());
    for (const Index timeline : node)
      for_each_edge(graph, timeline, graph.whole_run(), [&](Index /*index*/, const Edge& edge) {
        has_kernel[edge.step] = true;
        if (edge.is_compared() || (graph.seen.stages > 1 && edge.sight == Edge::Sight::kSeen))
          is_seen[edge.step] = true;
      });
    const auto seen = static_cast<std::size_t>(std::ranges::count(is_seen, true));
    const auto present = static_cast<std::size_t>(std::ranges::count(has_kernel, true));
    const bool may_hide_work = !has_findings && std::ranges::any_of(node, [&](Index timeline) {
      return graph.seen.timelines[timeline].share_unseen > threshold::kLeastCostAmidNoise;
    });
    if (may_hide_work || seen < threshold::kLeastSteps ||
        (graph.has_whole_steps && present < graph.steps.size() / 2))
      for (const Index timeline : node) ranks.push_back(graph.seen.timelines[timeline].rank->number);
  }
  std::ranges::sort(ranks);
  return ranks;
}

double percentile_of(std::span<const Step> steps, int percent, const std::function<double(Step)>& measure) {
  return percentile(transformed(steps, measure), percent);
}

// All ranks slow down together. That names nobody, and may be meant, as when the batch grows.
void note_slowdown(const Graph& graph, Verdict& verdict) {
  const std::span<const Step> steps = graph.steps;
  if (!graph.has_whole_steps || steps.size() < 2 * threshold::kLeastEpisodeSteps) return;
  const double slow_from = percentile_of(steps.first(threshold::kLeastEpisodeSteps), 50, &Step::length) /
                           (1 - threshold::kLeastCostAmidNoise - threshold::kLeastCost);
  const auto slow = best_stretch(steps, [&](const Step& step) { return step.length() > slow_from ? 1 : -1; });
  const auto before = steps.first(slow.data() - steps.data());
  if (std::min(slow.size(), before.size()) < threshold::kLeastEpisodeSteps ||
      percentile_of(slow, 25, &Step::length) <= percentile_of(before, 75, &Step::length))
    return;
  const auto in_nccl = [&](const Step& step) { return graph.time_in_nccl(step); };
  verdict.add(doubt::Slowdown{.period = graph.period_of(slow.front(), slow.back()),
                              .step_before_ns = percentile_of(before, 50, &Step::length),
                              .step_ns = percentile_of(slow, 50, &Step::length),
                              .in_nccl_before_ns = percentile_of(before, 50, in_nccl),
                              .in_nccl_ns = percentile_of(slow, 50, in_nccl),
                              .lasts = steps.size() - before.size() - slow.size() < threshold::kLeastSteps});
}

}  // namespace

void add_timing_doubts(Replay& replay, const Excess& excess, bool has_findings, Verdict& verdict) {
  const Graph& graph = replay.graph();
  const Job& job = *graph.seen.job;
  if (excess.of_links.empty() && (!job.links.empty() || !job.is_one_node()))
    verdict.add(doubt::TooFewLinks{});
  const std::vector<double>& replayed = replay.as_it_ran();
  const double real = graph.run_ns();
  if (const double error = std::reduce(replayed.begin(), replayed.end()) - real;
      std::abs(error) > threshold::kReplayError * real && graph.steps.size() >= threshold::kLeastSteps)
    verdict.add(doubt::ReplayDiffers{error / real});
  verdict.least_cost = std::max(threshold::kLeastCostAmidNoise, excess.of_ranks.margin());
  const std::vector<int> unseen = ranks_seen_too_little(graph, has_findings);
  if (!unseen.empty())
    verdict.add(doubt::TooFewArrivals{unseen, std::ranges::all_of(job.ranks, had_gpu_timing)});
  const auto needs_no_network = [](const Comm& comm) { return comm.nodes.size() == 1; };
  if (unseen.empty() && std::ranges::all_of(job.comms, needs_no_network) && !job.without_gpu_timing().empty())
    verdict.add(doubt::UnseenOnNvlink{});
  if (has_findings) return;
  if (verdict.least_cost > threshold::kBeyondNoise) verdict.add(doubt::TooMuchNoise{verdict.least_cost});
  note_slowdown(graph, verdict);
}

}  // namespace ringside::analysis
