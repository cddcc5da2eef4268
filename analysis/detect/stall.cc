#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

Period longest_time_outside(const std::vector<Period>& in_nccl, Period bounds) {
  Period longest{};
  auto next = std::ranges::lower_bound(in_nccl, bounds.start, {}, &Period::start);
  for (Nanos from = bounds.start; next != in_nccl.end() && next->start <= bounds.end; from = (next++)->end) {
    if (next != in_nccl.begin()) from = std::max(from, std::prev(next)->end);
    if (next->start - from > longest.length()) longest = {from, next->start};
  }
  return longest;
}

double typical_interval(const std::vector<Lateness>& arrivals) {
  std::vector<double> intervals;
  for (std::size_t index = 1; index < arrivals.size(); ++index)
    intervals.push_back(
        static_cast<double>(arrivals[index].rank_op.op->end() - arrivals[index - 1].rank_op.op->end()));
  return percentile(intervals, 50);
}

struct Stop {
  Period period;
  RankOp before;
};
// By the end of the time outside NCCL, which several communicators may show.
using Stops = std::map<Nanos, Stop>;

// A rank that only waited for the one that stopped is as late, but spent that time in NCCL.
void add_stops(const std::vector<Lateness>& arrivals, const Straggler& straggler, Stops& stops) {
  if (arrivals.size() < threshold::kLeastArrivals) return;
  const double least =
      std::max<double>(threshold::kLeastStop, threshold::kStopTimesInterval * typical_interval(arrivals));
  Stops found;
  for (std::size_t index = 1; index < arrivals.size(); ++index) {
    const RankOp& rank_op = arrivals[index].rank_op;
    const double late = arrivals[index].late;
    const Period between{arrivals[index - 1].rank_op.op->end(), rank_op.op->arrival};
    if (late < least || !straggler.rank->process->has_traced(between)) continue;
    const Period outside = longest_time_outside(straggler.in_nccl, between);
    const Nanos stopped = std::min(outside.length(), static_cast<Nanos>(late));
    if (static_cast<double>(stopped) >= late / 2)
      found[outside.end] = {{outside.end - stopped, outside.end}, rank_op};
  }
  const double most = std::max<double>(threshold::kLeastStops,
                                       threshold::kMostStopsPart * static_cast<double>(arrivals.size()));
  if (static_cast<double>(found.size()) <= most) stops.merge(found);
}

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

Finding finding_for(const Stops& stops, const Straggler& straggler, const Job& job) {
  Stall stall;
  double cost = 0;
  for (const auto& [end, stop] : stops) {
    const Nanos middle = end - stop.period.length() / 2;
    stall.stops.push_back(
        {stop.period, named(*stop.before.op, job), training_step_at(middle, *straggler.rank->process)});
    cost += static_cast<double>(stop.period.length());
  }
  note_pattern(stall);
  return {.rank = named(*straggler.rank),
          .comm = named(*stops.begin()->second.before.member->communicator),
          .cost_share = std::min(cost / straggler.span, 1.0),
          .cost_ns = cost,
          .period = {stall.stops.front().period.start, stall.stops.back().period.end},
          .details = stall};
}

}  // namespace

void find_stalls(const Job& job, const Timing& timing, Verdict& verdict) {
  if (job.is_sampled()) return;
  std::map<const Rank*, Stops> stops;
  for (const Rank& rank : job.ranks)
    if (const Straggler* straggler = timing.stragglers.of(rank))
      for (const CommMember* member : rank.members)
        add_stops(timing.lateness.at(member).to_meetings, *straggler, stops[&rank]);
  for (const Rank& rank : job.ranks) {
    if (stops[&rank].empty()) continue;
    // A stop can pass for a wait on some of a node's ranks.
    const std::vector<const Rank*> hidden = hidden_with(rank);
    const Rank* witness = std::ranges::max(hidden, {}, [&](const Rank* one) { return stops[one].size(); });
    if (stops[witness].size() < threshold::kLeastStops) continue;
    Finding finding = finding_for(stops[witness], *timing.stragglers.of(*witness), job);
    if (finding.cost_share < threshold::kLeastCost) continue;
    narrow_down(finding, hidden);
    for (const Rank* sibling : hidden) stops[sibling].clear();
    verdict.add(std::move(finding));
  }
}

}  // namespace ringside::analysis
