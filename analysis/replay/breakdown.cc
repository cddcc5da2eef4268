// Takes the late ranks out of the replay, and then the transfers. What is left is computing, and the bubble.
#include "analysis/replay/breakdown.h"

#include "analysis/replay/even_work.h"

namespace ringside::analysis {

StepBreakdown breakdown_of(Replay& replay, std::span<const Mend* const> mends) {
  const Graph& graph = replay.graph();
  const auto is_usual = [&](Index step) { return step != kNoIndex && graph.steps[step].is_usual; };
  const auto count = static_cast<double>(std::ranges::count(graph.steps, true, &Step::is_usual));
  const auto usual_mean_of = [&](const std::vector<double>& times) {
    double sum = 0;
    for (Index step = 0; step < times.size(); ++step) sum += is_usual(step) ? times[step] : 0;
    return sum / count;
  };
  std::vector<double> lengths;
  for (const Step& step : graph.steps) lengths.push_back(step.length());
  const double real = usual_mean_of(lengths), scale = real / std::max(usual_mean_of(replay.as_it_ran()), 1.0);

  Mend mend = even_work(graph, graph.whole_run(), mends);
  for (const Mend* one : mends) mend.insert(mend.end(), one->begin(), one->end());
  const std::array<const Mend*, 1> all{&mend};
  const double best = usual_mean_of(replay.run(all)) * scale;
  for (Saving& saving : mend) saving.transfer = saving.hidden_transfer = 0;
  const double punctual = std::min(usual_mean_of(replay.run(all)) * scale, real);
  for (Index kernel = 0; kernel < graph.edges.size(); ++kernel)
    mend.push_back({.kernel = kernel, .transfer = HUGE_VALF});
  const double without_transfers = std::min(usual_mean_of(replay.run(all)) * scale, punctual);

  double compute = without_transfers;
  if (graph.seen.stages > 1) {
    double work = 0;
    for (Index kernel = 0; kernel < graph.edges.size(); ++kernel)
      if (is_usual(graph.edges[kernel].step)) work += replay.work_before(kernel);
    compute = std::clamp(work / count / static_cast<double>(graph.seen.timelines.size()), 0.0,
                         std::max(compute, 0.0));
  }
  return {compute, punctual - without_transfers, real - punctual, without_transfers - compute,
          std::min(best, punctual)};
}

}  // namespace ringside::analysis
