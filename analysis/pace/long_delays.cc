// Single steps that were delayed for a second or more.
#include <algorithm>
#include <unordered_set>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/pace/parts.h"

namespace ringside::analysis {
namespace {

// Another process may see a delay this much earlier or later.
Nanos leeway_at(const ringside_digest& digest) {
  return threshold::kClockDoubt + static_cast<Nanos>(step_time_in(digest));
}

struct OwnStop {
  const ringside_digest* digest;
  ringside_delays ringside_digest::*kind;
  bool is_planned;

  const ringside_delays& delays() const { return digest->*kind; }
};

// The first two stops of a checkpoint show no rhythm yet, but are as long as the later ones.
bool is_like_a_planned_stop(const ringside_delays& stop, Digests digests) {
  return std::ranges::any_of(digests, [length = longest_of(stop)](const ringside_digest& digest) {
    return 4 * std::abs(longest_of(digest.planned_stops) - length) <= length;
  });
}

// Those that may be faults come first, and of those the longest.
std::vector<OwnStop> own_stops(const Job& job, Period asked) {
  std::vector<OwnStop> stops;
  for (const Process& process : job.processes)
    for (const ringside_digest& digest : overlapping(process.digests, asked))
      for (const auto kind : {&ringside_digest::stops, &ringside_digest::planned_stops})
        if (overlap_of(longest_period_of(digest.*kind), asked) > 0)
          stops.push_back({&digest, kind,
                           kind == &ringside_digest::planned_stops ||
                               is_like_a_planned_stop(digest.*kind, process.digests)});
  std::ranges::stable_sort(stops, std::greater(), [](const OwnStop& stop) {
    return std::pair(!stop.is_planned, longest_of(stop.delays()));
  });
  return stops;
}

class DelayFinder {
 public:
  DelayFinder(const Job& job, Period asked) : job_(job), asked_(asked) {}

  void add_stops(std::vector<Episode>& episodes) {
    for (const OwnStop& stop : own_stops(job_, asked_)) {
      const ringside_delays& delays = stop.delays();
      if (judged_stops_.contains(&delays)) continue;
      Episode episode{{longest_period_of(delays), static_cast<double>(delays.total_ns)},
                      Episode::Shape::kStop};
      episode.is_planned = stop.is_planned;
      const Period near = widened(episode.period, leeway_at(*stop.digest));
      if (episodes.size() >= kMostEpisodesJudged) {
        if (near_stops_.add_if_new(near)) episodes.push_back(episode);
        continue;
      }
      near_stops_.add(near);
      judge(stop, episodes.emplace_back(episode));
    }
  }

  // Those for which no process is seen to have stopped.
  void add_holds(std::vector<Episode>& episodes) {
    for (const Process* witness : pace_witnesses(job_)) {
      for (const ringside_digest& digest : overlapping(witness->digests, asked_)) {
        const Period period = longest_period_of(digest.holds);
        if (overlap_of(period, asked_) <= 0 || !near_stops_.add_if_new(period)) continue;
        near_stops_.add(widened(period, leeway_at(digest)));
        episodes.push_back({{period, static_cast<double>(period.length())}, Episode::Shape::kStop});
      }
    }
  }

 private:
  // A digest that has several stops shows when the longest was, and any other may have been this one.
  Role role_in(const OwnStop& stop, const Process& process) {
    const Period period = longest_period_of(stop.delays()), near = widened(period, leeway_at(*stop.digest));
    bool has_stopped = false, has_stopped_near = false;
    double waited = 0;
    for (const ringside_digest& digest : overlapping(process.digests, near)) {
      // With stamps, only a bare Broadcast hides a wait, and a host that had stopped would have called it
      // late.
      waited +=
          static_cast<double>(std::max(digest.long_waits_ns, digest.nccl_ns > 0 ? digest.holds.total_ns : 0) +
                              digest.short_waits_ns);
      for (const auto kind :
           {&ringside_digest::stops, &ringside_digest::planned_stops, &ringside_digest::short_stops}) {
        const ringside_delays& delays = digest.*kind;
        if (3 * longest_of(delays) < period.length()) continue;
        const bool is_the_same = overlap_of(longest_period_of(delays), period) > 0;
        if (is_the_same) judged_stops_.insert(&delays);
        has_stopped |= is_the_same || (kind == stop.kind && delays.count > 1);
        has_stopped_near |= overlap_of(longest_period_of(delays), near) > 0;
      }
    }
    if (!has_stopped && 2 * waited >= static_cast<double>(period.length())) return Role::kWaited;
    return has_stopped || has_stopped_near ? Role::kWorked : Role::kUnknown;
  }

  void judge(const OwnStop& stop, Episode& episode) {
    Roles roles;
    for (const Process& process : job_.processes) roles.push_back(role_in(stop, process));
    episode.is_common = have_most_worked(roles);
    episode.finding = finding_by_roles(job_, roles);
    if (!episode.finding) return;
    if (const Comm* comm = job_.comm(stop.digest->comm)) episode.finding->comm = named(*comm);
    episode.finding->details = Stall{.stops = {longest_stop_of(*stop.digest, stop.delays(), job_)},
                                     .unlisted = stop.delays().count - 1,
                                     .recurs_with_steps = stop.is_planned};
  }

  const Job& job_;
  const Period asked_;
  std::unordered_set<const ringside_delays*> judged_stops_;
  KnownPeriods near_stops_;
};

}  // namespace

std::vector<Episode> long_delays(const Job& job, Period asked) {
  DelayFinder finder(job, asked);
  std::vector<Episode> episodes;
  finder.add_stops(episodes);
  finder.add_holds(episodes);
  return episodes;
}

}  // namespace ringside::analysis
