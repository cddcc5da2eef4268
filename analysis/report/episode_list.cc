#include "analysis/report/episode_list.h"

#include <algorithm>

#include "common/model/digest.h"

namespace ringside::analysis {

std::vector<ListedEpisode> episodes_of(const Verdict& verdict) {
  std::vector<ListedEpisode> episodes;
  for (const Finding& finding : verdict.findings) {
    const auto* stall = finding.as<Stall>();
    // Stops that come again and again are one episode.
    if (!stall || stall->count() > stall->stops.size() || stall->recurs_with_steps ||
        std::ranges::any_of(stall->stops,
                            [](const Stall::Stop& stop) { return stop.period.length() < kLongDelay; })) {
      episodes.push_back({{finding.period, finding.cost_ns}, &finding});
      continue;
    }
    for (const Stall::Stop& stop : stall->stops)
      episodes.push_back({{stop.period, static_cast<double>(stop.period.length())}, &finding});
  }
  for (const Doubt& doubt : verdict.doubts) {
    if (const auto* slow = std::get_if<doubt::Slowdown>(&doubt))
      episodes.push_back({{slow->period, static_cast<double>(slow->period.length()) *
                                             (1 - slow->step_before_ns / std::max(slow->step_ns, 1.0))},
                          nullptr});
    if (const auto* unexplained = std::get_if<doubt::UnexplainedDelays>(&doubt))
      for (const LostTime& delay : unexplained->delays) episodes.push_back({delay, nullptr});
  }
  std::ranges::stable_sort(episodes, {}, [](const ListedEpisode& episode) { return episode.period.start; });
  return episodes;
}

}  // namespace ringside::analysis
