#include "analysis/detect/episodes.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

double total_of(std::span<const Lateness> arrivals) {
  double total = 0;
  for (const Lateness& arrival : arrivals) total += arrival.late;
  return total;
}

// The stretch with the most lateness, when each arrival is allowed some and counts for no more than `most`.
std::span<const Lateness> stretch_above(std::span<const Lateness> arrivals, double allowed, double most) {
  return best_stretch(
      arrivals, [&](const Lateness& one) { return std::clamp<double>(one.late, -most, most) - allowed; });
}

Period period_of(std::span<const Lateness> arrivals) {
  const Lateness& first = arrivals.front();
  return {first.rank_op.op->arrival - static_cast<Nanos>(std::max(first.late, 0.0F)),
          arrivals.back().rank_op.op->end()};
}

}  // namespace

bool Episode::may_count() const {
  return operations >= threshold::kLeastEpisodeArrivals &&
         cost >= threshold::kLeastEpisodeCost * time_within(member->owner->process->traced, period);
}

// A first search finds roughly where it is, and so how late the rank is there. The second finds the edges.
Episode densest_lateness(std::span<const Lateness> arrivals) {
  const std::vector<Period>& traced = arrivals.front().rank_op.member->owner->process->traced;
  const double interval =
      std::max(time_within(traced, period_of(arrivals)), 1.0) / static_cast<double>(arrivals.size());
  const double hiccup = interval * threshold::kStopTimesInterval;
  const auto rough = stretch_above(arrivals, interval * threshold::kLeastNoticed, hiccup);
  const auto exact = stretch_above(rough, total_of(rough) / static_cast<double>(rough.size()) / 2, hiccup);
  return {arrivals.front().rank_op.member, period_of(exact), exact.size(), total_of(exact)};
}

void for_each_distinct(std::vector<Episode> episodes, const Job& job,
                       const std::function<void(const PeriodFor&)>& judge) {
  if (episodes.empty()) return;
  std::ranges::stable_sort(episodes, std::greater(), &Episode::cost);
  const Clocks clocks = estimate_clocks(job);
  const auto shifted = [](Period period, Nanos by) { return Period{period.start + by, period.end + by}; };
  std::vector<Period> judged;
  for (const Episode& episode : episodes) {
    const Period common = shifted(episode.period, -clocks.of(*episode.member->owner->process).offset);
    if (time_within(united(judged), common) > static_cast<double>(common.length()) / 2) continue;
    judge([&](const Rank& rank) { return shifted(common, clocks.of(*rank.process).offset); });
    judged.push_back(common);
    if (judged.size() == threshold::kMostEpisodes) return;
  }
}

}  // namespace ringside::analysis
