// A proxy with no core holds up every hop of a ring a little, so that no rank need be late and no link slow.
#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

struct ProxyWaits {
  double time = 0, turns = 0;
  Period period{kForever, 0};

  double each() const { return time / std::max(turns, 1.0); }
};

ProxyWaits waits_of_proxy(const Process& process, Period period, double least_each) {
  ProxyWaits waits;
  for (const Reading& reading : process.readings_of(Measure::kCoreWait)) {
    const auto time = static_cast<double>(reading.amount);
    if (reading.name != kProxyThread || reading.end <= period.start || reading.start >= period.end ||
        time < least_each * reading.count)
      continue;
    waits = {waits.time + time,
             waits.turns + reading.count,
             {std::min(waits.period.start, reading.start), std::max(waits.period.end, reading.end)}};
  }
  return waits;
}

bool stands_out(const ProxyWaits& own, const Rank& rank, const Job& job) {
  std::vector<double> of_peers;
  for (const Process& process : job.processes)
    if (const ProxyWaits waits = waits_of_proxy(process, own.period, 0);
        waits.turns > 0 && &process != rank.process)
      of_peers.push_back(waits.each());
  return !of_peers.empty() && own.each() >= threshold::kStarvedRatio * percentile(of_peers, 50);
}

}  // namespace

void add_starved_rank(const Graph& graph, Candidates& candidates) {
  const Observations& seen = graph.seen;
  Index starved = 0;
  ProxyWaits worst;
  for (Index timeline = 0; timeline < seen.timelines.size(); ++timeline)
    if (const ProxyWaits waits =
            waits_of_proxy(*seen.timelines[timeline].rank->process, kAlways, kLeastWaitForCore);
        waits.time > worst.time)
      std::tie(starved, worst) = std::pair(timeline, waits);
  const Timeline& timeline = seen.timelines[starved];
  // A scheduler can leave any thread on a busy core for a few tenths of a second, before it moves it.
  if (worst.time < threshold::kLeastStop || worst.period.length() < threshold::kLongStop / 2 ||
      !stands_out(worst, *timeline.rank, *seen.job))
    return;
  const Stretch stretch =
      graph.steps_in({worst.period.start - timeline.clock_offset, worst.period.end - timeline.clock_offset});
  if (stretch.size() == 0) return;
  // A proxy also polls while its GPU computes, and then its waits cost nothing.
  std::vector<Index> kernels;
  double transfers = 0;
  for_each_edge(graph, starved, stretch, [&](Index index, const Edge& /*edge*/) {
    const Kernel& kernel = seen.kernels[index];
    if (!kernel.member || kernel.member->connections.empty()) return;
    kernels.push_back(index);
    transfers += kernel.transfer();
  });
  Candidate candidate = candidate_in(graph, stretch, {&starved, 1}, {});
  candidate.least_cost_ns = std::max(
      candidate.least_cost_ns, (threshold::kLeastCostAmidNoise + threshold::kLeastCost) * candidate.run_ns);
  mend_transfers(graph, kernels, {transfers * worst.time / static_cast<double>(worst.period.length())},
                 candidate.mend);
  candidate.finding.details = LateRank{.part = LateRank::Part::kStarved};
  candidates.all.push_back(std::move(candidate));
}

}  // namespace ringside::analysis
