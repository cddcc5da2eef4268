#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/stops.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

std::optional<std::uint32_t> training_step_at(Nanos time, const Process& process) {
  for (const CaptureHeader& capture : process.captures)
    for (const auto& [number, period] : capture.training_steps)
      if (period.start <= time && time < period.end) return number;
  return std::nullopt;
}

// Two stops are no pattern.
void note_pattern(Stall& stall) {
  if (stall.stops.size() <= threshold::kLeastStops) return;
  std::vector<double> distances;
  stall.grows = true;
  for (std::size_t index = 1; index < stall.stops.size(); ++index) {
    const Period before = stall.stops[index - 1].period, own = stall.stops[index].period;
    distances.push_back(static_cast<double>(own.start - before.start));
    stall.grows &= static_cast<double>(own.length()) >
                   static_cast<double>(before.length()) * (1 + threshold::kStopsAlikeWithin);
  }
  const auto [least, most] = std::ranges::minmax(distances);
  if (most <= least * (1 + threshold::kStopsAlikeWithin)) stall.every_ns = percentile(distances, 50);
}

Finding finding_for(const Stops& stops, const Rank& rank, const Timing& timing) {
  Stall stall;
  double cost = 0;
  for (const auto& [end, stop] : stops) {
    stall.stops.push_back(
        {stop.period, stop.before, training_step_at(end - stop.period.length() / 2, *rank.process)});
    cost += static_cast<double>(stop.period.length());
  }
  note_pattern(stall);
  return {.rank = named(rank),
          .comm = named(*stops.begin()->second.comm),
          .cost_share = std::min(cost / span_for_stops(rank, timing), 1.0),
          .cost_ns = cost,
          .period = {stall.stops.front().period.start, stall.stops.back().period.end},
          .details = stall};
}

void narrow_down_by_lulls(Finding& finding, const Stops& stops) {
  std::map<const Rank*, double> stopped;
  for (const auto& [end, stop] : stops)
    if (stop.caller) stopped[stop.caller] += static_cast<double>(stop.period.length());
  if (stopped.size() != 1 || stopped.begin()->second < finding.cost_ns * threshold::kCallsExplainFrom) return;
  finding.rank = named(*stopped.begin()->first);
  finding.suspects = {finding.rank.number};
}

}  // namespace

void find_stalls(const Job& job, const Timing& timing, Verdict& verdict) {
  if (job.is_sampled()) return;
  std::map<const Rank*, Stops> stops = stops_in(job, timing);
  for (const Rank& rank : job.ranks) {
    if (stops[&rank].empty()) continue;
    // A stop can pass for a wait on some of a node's ranks.
    const std::vector<const Rank*> hidden = hidden_with(rank);
    const Rank* witness = std::ranges::max(hidden, {}, [&](const Rank* one) { return stops[one].size(); });
    if (stops[witness].size() < threshold::kLeastStops) continue;
    Finding finding = finding_for(stops[witness], *witness, timing);
    if (finding.cost_share < threshold::kLeastCost) continue;
    if (!narrow_down(finding, hidden)) narrow_down_by_lulls(finding, stops[witness]);
    for (const Rank* sibling : hidden) stops[sibling].clear();
    verdict.add(std::move(finding));
  }
}

}  // namespace ringside::analysis
