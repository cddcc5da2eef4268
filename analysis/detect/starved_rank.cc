// A proxy with no core holds up every hop of a ring a little, so that no rank need be late and no link slow.
#include <algorithm>

#include "analysis/detect/detectors.h"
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

void find_starved_rank(const Job& job, const Timing& timing, Verdict& verdict) {
  if (job.is_sampled()) return;
  const Straggler* starved = nullptr;
  ProxyWaits worst;
  for (const Rank& rank : job.ranks)
    if (const ProxyWaits waits = waits_of_proxy(*rank.process, kAlways, threshold::kLeastWaitForCore);
        waits.time > worst.time && timing.stragglers.of(rank))
      std::tie(starved, worst) = std::pair(timing.stragglers.of(rank), waits);
  if (!starved || worst.period.length() < threshold::kLeastTimeStarved) return;
  if (!stands_out(worst, *starved->rank, job)) return;
  // A proxy also polls while its GPU computes, and then its waits cost nothing.
  const Process& process = *starved->rank->process;
  const double share =
      std::min(worst.time / static_cast<double>(std::max<Nanos>(worst.period.length(), 1)), 1.0);
  const double traced = std::max(time_within(process.traced, worst.period), 1.0);
  const double cost = share * time_within(starved->in_nccl, worst.period);
  if (share < threshold::kLeastShareStarved ||
      cost < threshold::kLeastEpisodeCost * std::max(traced, starved->span))
    return;
  // What is far smaller is one of its signs.
  if (std::ranges::any_of(verdict.findings,
                          [&](const Finding& other) { return 2 * other.cost_share >= cost / starved->span; }))
    return;
  verdict.findings.clear();
  const CommMember* busiest = std::ranges::max(
      starved->rank->members, {}, [](const CommMember* member) { return member->connections.size(); });
  verdict.add(Finding{.rank = named(*starved->rank),
                      .comm = named(*busiest->communicator),
                      .suspects = {starved->rank->number},
                      .cost_share = std::min(cost / starved->span, 1.0),
                      .cost_ns = cost,
                      .period = worst.period,
                      .details = LateRank{.late_ops = 1,
                                          .ops = 1,
                                          .typical_late_ns = worst.each(),
                                          .part = LateRank::Part::kStarved,
                                          .episode_cost_share = std::min(cost / traced, 1.0)}});
}

}  // namespace ringside::analysis
