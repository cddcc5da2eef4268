// The job waits for a different rank in each step, so only evening out all of them gains.
#include <numeric>

#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/graph/best_stretch.h"
#include "analysis/replay/even_work.h"
#include "common/base/mean.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// The rank with the most excess in one step, and the most of any other node.
struct Latest {
  Index timeline = 0, kernel = 0;  // where it had the most
  double excess = 0, runner_up = 0, earliest = 0;
};

std::vector<Latest> latest_in_each_step(const Graph& graph,
                                        const std::function<double(Index)>& excess_before) {
  std::vector<Latest> latest(graph.steps.size());
  for (Index timeline = 0; timeline < graph.seen.timelines.size(); ++timeline) {
    std::vector<Latest> own(graph.steps.size(), {timeline, kNoIndex});
    for_each_edge(graph, timeline, graph.whole_run(), [&](Index index, const Edge& edge) {
      const double excess = excess_before(index);
      if (std::isnan(excess)) return;
      Latest& sum = own[edge.step];
      sum.excess += excess;
      if (sum.kernel == kNoIndex || excess > excess_before(sum.kernel)) sum.kernel = index;
    });
    for (std::size_t step = 0; step < own.size(); ++step) {
      Latest& worst = latest[step];
      if (graph.seen.timelines[worst.timeline].node != graph.seen.timelines[timeline].node)
        worst.runner_up = std::max(worst.runner_up, std::min(worst.excess, own[step].excess));
      worst.earliest = std::min(worst.earliest, own[step].excess);
      if (own[step].excess > worst.excess)
        worst = {timeline, own[step].kernel, own[step].excess, worst.runner_up, worst.earliest};
    }
  }
  return latest;
}

// The whole run, unless most of the lateness is in one episode. Any job has some.
Stretch stretch_of(const std::vector<Latest>& latest) {
  const std::vector<double> lates =
      transformed(latest, [](const Latest& one) { return one.excess - one.earliest; });
  const std::span<const double> run = lates;
  const double least =
      mean_of(best_stretch(run, [mean = mean_of(run)](double late) { return late - mean; })) / 3;
  const std::span<const double> episode =
      best_stretch(run, [least](double late) { return std::min(late - least, least); });
  const auto first = static_cast<Index>(episode.data() - run.data());
  const bool is_most = std::reduce(episode.begin(), episode.end()) >=
                       threshold::kEpisodePart * std::reduce(run.begin(), run.end());
  return is_most && is_episode(episode.size(), run.size())
             ? Stretch{first, first + static_cast<Index>(episode.size())}
             : Stretch{0, static_cast<Index>(run.size())};
}

}  // namespace

std::optional<Candidate> moving_straggler(const Graph& graph, std::span<const Mend* const> mends) {
  const Observations& seen = graph.seen;
  if (graph.steps.size() < threshold::kLeastSteps || seen.kernels[graph.steps.front().to].is_sum)
    return std::nullopt;
  const std::vector<float> saved = work_saved(graph, mends);
  // A rank with no like is held against its own other steps.
  const auto excess_before = [&](Index index) -> double {
    const Edge& edge = graph.edges[index];
    if (edge.is_compared()) return edge.excess() - saved[index];
    const bool has_history = seen.stages > 1 && graph.has_whole_steps && edge.sight == Edge::Sight::kSeen;
    return has_history ? edge.work - graph.typical_work[edge.site] : NAN;
  };
  const std::vector<Latest> by_step = latest_in_each_step(graph, excess_before);
  const Stretch stretch = stretch_of(by_step);
  MovingStraggler moving{.steps = stretch.size()};
  std::vector<double> lates;
  std::map<Index, std::size_t> turns;  // by node
  std::size_t sharp = 0;
  const Comm* comm = nullptr;
  for (const Latest& latest : std::span(by_step).subspan(stretch.first, stretch.size())) {
    if (latest.excess < threshold::kSchedulerDelay) continue;
    const Timeline& timeline = seen.timelines[latest.timeline];
    moving.pauses.push_back({timeline.rank->number,
                             seen.period_before(latest.kernel, graph.edges[latest.kernel].work),
                             excess_before(latest.kernel)});
    lates.push_back(latest.excess);
    ++turns[timeline.node];
    // Of up to three like nodes, the others are held against the latest.
    const double early = -latest.earliest - (seen.nodes.size() <= 3 * seen.stages ? latest.excess : 0);
    sharp += std::max(latest.runner_up, early) < latest.excess / 4;
    comm = seen.kernels[latest.kernel].member->communicator;
  }
  if (lates.size() < threshold::kLeastSteps || turns.size() < 2) return std::nullopt;
  moving.late_steps = lates.size();
  moving.late_ranks = turns.size();
  moving.typical_late_ns = percentile(lates, 50);
  moving.is_sharp = 2 * sharp > lates.size();

  Candidate candidate = candidate_in(graph, stretch, {}, {.is_of_work = true});
  // A pause can be removed, while uneven work can only be shared out.
  for (Index timeline = 0; moving.is_sharp && timeline < seen.timelines.size(); ++timeline)
    mend_work(
        graph, timeline, stretch, [&](Index index) { return std::max(excess_before(index), 0.0); },
        candidate.mend);
  if (!moving.is_sharp) candidate.mend = with_noise_in_doubt(graph, even_work(graph, stretch, mends));
  candidate.finding.comm = named(*comm);
  candidate.finding.details = std::move(moving);
  return candidate;
}

}  // namespace ringside::analysis
