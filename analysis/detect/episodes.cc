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
  std::span<const Lateness> best = arrivals;
  double best_sum = 0, sum = 0;
  for (std::size_t first = 0, next = 0; next < arrivals.size();) {
    sum += std::clamp(arrivals[next++].late, -most, most) - allowed;
    if (sum > best_sum) std::tie(best, best_sum) = std::pair(arrivals.subspan(first, next - first), sum);
    if (sum <= 0) std::tie(first, sum) = std::pair(next, 0.0);
  }
  return best;
}

Period period_of(std::span<const Lateness> arrivals) {
  const Lateness& first = arrivals.front();
  return {first.rank_op.op->arrival - static_cast<Nanos>(std::max(first.late, 0.0)),
          arrivals.back().rank_op.op->end()};
}

double length_of(Period period) { return std::max(static_cast<double>(period.end - period.start), 1.0); }

}  // namespace

// A first search finds roughly where it is, and so how late the rank is there. The second finds the edges.
Episode densest_lateness(std::span<const Lateness> arrivals) {
  const double interval = length_of(period_of(arrivals)) / static_cast<double>(arrivals.size());
  const double hiccup = interval * threshold::kStopTimesInterval;
  const auto rough = stretch_above(arrivals, interval * threshold::kLeastNoticed, hiccup);
  const auto exact = stretch_above(rough, total_of(rough) / static_cast<double>(rough.size()) / 2, hiccup);
  return {arrivals.front().rank_op.member, period_of(exact), exact.size(), total_of(exact)};
}

std::vector<Episode> costly_episodes(const Job& job) {
  std::vector<Episode> episodes;
  for (const Comm& comm : job.comms) {
    for (const auto& [member, arrivals] : lateness_in_collectives(comm)) {
      const Episode episode = densest_lateness(arrivals);
      if (episode.arrivals >= threshold::kLeastEpisodeArrivals && episode.arrivals <= arrivals.size() / 2 &&
          episode.late >= threshold::kLeastEpisodeCost * length_of(episode.period))
        episodes.push_back(episode);
    }
  }
  std::ranges::stable_sort(episodes, std::greater(), &Episode::late);
  return episodes;
}

}  // namespace ringside::analysis
