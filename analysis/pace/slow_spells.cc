// Stretches of slower steps, and of short delays that recur.
#include <algorithm>

#include "analysis/pace/parts.h"

namespace ringside::analysis {
namespace {

// A longer slow period is searched again, against its own pace.
constexpr Nanos kLeastToHoldAnother = 120 * kSecond;
constexpr int kDeepestSearch = 2;

class SpellFinder {
 public:
  SpellFinder(const Job& job, Period asked)
      : job_(job), asked_(asked), witnesses_(pace_witnesses(job)), roles_(job.processes.size()) {}

  // Any process may show one, as the parts of a job need not all wait for each other.
  std::vector<Episode> spells_in(Period range, Pace::Of of, int depth) {
    std::vector<Pace> paces;
    paces.reserve(job_.processes.size());
    for (const Process& process : job_.processes) paces.emplace_back(overlapping(process.digests, range), of);
    std::vector<Episode> episodes;
    KnownPeriods known, searched;
    for (const Process* witness : witnesses_) {
      for (const Period whole : paces[witness->index].slow_periods()) {
        const Period period{std::max(whole.start, asked_.start), std::min(whole.end, asked_.end)};
        if (period.length() <= 0) continue;
        const Loss loss = paces[witness->index].loss_in(period);
        const bool is_new = loss.is_episode() && known.add_if_new(period);
        std::vector<Episode> inner;
        if (depth > 0 && whole.length() >= kLeastToHoldAnother && searched.add_if_new(whole))
          inner = spells_in(whole, of, depth - 1);
        if (!is_new) {
          for (Episode& episode : inner)
            if (known.add_if_new(episode.period)) episodes.push_back(std::move(episode));
          continue;
        }
        Episode episode{{period, loss.lost},
                        of == Pace::Of::kSteps ? Episode::Shape::kSlowSteps : Episode::Shape::kShortStops,
                        loss};
        episode.is_planned = 2 * loss.planned > loss.lost;
        if (judged_++ < kMostEpisodesJudged) judge_spell(paces, episode);
        add_inner(std::move(inner), episode, episodes);
        episodes.push_back(std::move(episode));
      }
    }
    return episodes;
  }

 private:
  Stall short_stops_of(const Process& process, Period period) const {
    Stall stall;
    for (const ringside_digest& digest : overlapping(process.digests, period)) {
      if (digest.short_stops.count == 0) continue;
      stall.stops.push_back(longest_stop_of(digest, digest.short_stops, job_));
      stall.unlisted += digest.short_stops.count - 1;
    }
    return stall;
  }

  // Work after a bare Broadcast is not surely outside NCCL. It will do that a rank did not wait where its
  // waits are seen, if all the others did.
  static Role role_with(const Loss& loss, const Episode& episode) {
    if (2 * loss.lost < episode.lost_ns) return Role::kUnknown;
    if (3 * loss.own > loss.lost) return Role::kWorked;
    if (2 * loss.waited >= loss.lost) return Role::kWaited;
    return loss.nccl_time > 0 && 3 * loss.waited < loss.lost ? Role::kDidNotWait : Role::kUnknown;
  }

  void judge_spell(const std::vector<Pace>& paces, Episode& episode) {
    const Process* worst = nullptr;
    Loss most;
    for (const Process& process : job_.processes) {
      const Loss loss = paces[process.index].loss_in(episode.period);
      const Role role = roles_[process.index] = role_with(loss, episode);
      if (role != Role::kUnknown && role != Role::kWaited && (!worst || loss.own > most.own))
        std::tie(worst, most) = std::pair(&process, loss);
    }
    const bool is_all_seen = std::ranges::count(roles_, Role::kUnknown) == 0 && job_.missing_ranks().empty();
    episode.is_common = have_most_worked(roles_);
    if (is_all_seen) std::ranges::replace(roles_, Role::kDidNotWait, Role::kWorked);
    if (!worst || (3 * most.own < 2 * most.lost && !(is_all_seen && 3 * most.waited < most.lost))) return;
    episode.finding = finding_by_roles(job_, roles_);
    if (!episode.finding) return;
    if (episode.shape == Episode::Shape::kShortStops) {
      Stall stall = short_stops_of(*worst, episode.period);
      stall.recurs_with_steps = episode.is_planned;
      episode.finding->details = stall;
      return;
    }
    episode.finding->details = late_rank_by(most, roles_);
  }

  // A fault that grows worse is still one.
  static void add_inner(std::vector<Episode> inner, Episode& outer, std::vector<Episode>& episodes) {
    const auto cause_of = [](const Episode& one) {
      return std::pair(one.is_common, one.finding ? one.finding->suspects : std::vector<int>());
    };
    for (Episode& episode : inner) {
      if (cause_of(episode) == cause_of(outer)) continue;
      outer.lost_ns = std::max(outer.lost_ns - episode.lost_ns, 0.0);
      episodes.push_back(std::move(episode));
    }
  }

  const Job& job_;
  const Period asked_;
  const std::vector<const Process*> witnesses_;
  Roles roles_;  // in the episode at hand
  std::size_t judged_ = 0;
};

}  // namespace

std::vector<Episode> slow_spells(const Job& job, Period asked) {
  SpellFinder finder(job, asked);
  std::vector<Episode> episodes = finder.spells_in(kAlways, Pace::Of::kSteps, kDeepestSearch);
  std::ranges::move(finder.spells_in(kAlways, Pace::Of::kShortDelays, 0), std::back_inserter(episodes));
  return episodes;
}

}  // namespace ringside::analysis
