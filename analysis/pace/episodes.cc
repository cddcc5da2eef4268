#include "analysis/pace/episodes.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

// Each takes a pass over all processes. The rest stay unexplained.
constexpr std::size_t kMostEpisodesJudged = 1024;
// A longer slow period is searched again, against its own pace.
constexpr Nanos kLeastToHoldAnother = 120 * kSecond;
constexpr int kDeepestSearch = 2;

// What a process did while the job lost time.
enum class Role { kUnknown, kWorked, kWaited, kDidNotWait };

// Periods that have been dealt with.
class KnownPeriods {
 public:
  bool add_if_new(Period period) {
    if (time_within(periods_, period) > 0) return false;
    add(period);
    return true;
  }
  void add(Period period) {
    periods_.push_back(period);
    periods_ = united(std::move(periods_));
  }

 private:
  std::vector<Period> periods_;
};

// Another process may see a delay this much earlier or later.
Nanos leeway_at(const ringside_digest& digest) {
  return threshold::kClockDoubt + static_cast<Nanos>(step_time_in(digest));
}

struct OwnStop {
  const Process* process;
  const ringside_digest* digest;
  ringside_delays ringside_digest::*kind;

  const ringside_delays& delays() const { return digest->*kind; }
  bool is_planned() const { return kind == &ringside_digest::planned_stops; }
};

class EpisodeFinder {
 public:
  EpisodeFinder(const Job& job, Period asked)
      : job_(job), asked_(asked), witnesses_(pace_witnesses(job)), roles_(job.processes.size()) {}

  std::vector<Episode> find() && {
    std::vector<Episode> episodes = spells_in(kAlways, Pace::Of::kSteps, kDeepestSearch);
    std::ranges::move(spells_in(kAlways, Pace::Of::kShortDelays, 0), std::back_inserter(episodes));
    add_stops(episodes);
    add_holds(episodes);
    std::ranges::stable_sort(episodes, std::greater(), [](const Episode& episode) {
      return std::tuple(!episode.is_planned && !episode.is_common, !episode.finding, episode.lost_ns);
    });
    return episodes;
  }

 private:
  bool is_common() const { return 2 * std::ranges::count(roles_, Role::kWorked) > std::ssize(roles_); }

  // If those that worked are on one host. Its ranks that show nothing may be what they waited for.
  std::optional<Finding> finding_by_roles() const {
    const auto workers = std::ranges::count(roles_, Role::kWorked);
    if (workers == 0 || workers > std::ranges::count(roles_, Role::kWaited)) return std::nullopt;
    const std::string& host =
        job_.processes[std::ranges::find(roles_, Role::kWorked) - roles_.begin()].identity().host;
    Finding finding{.comm = named(job_.world ? *job_.world : job_.comms.front())};
    for (const Rank& rank : job_.ranks) {
      const Role role = roles_[rank.process->index];
      const bool is_there = rank.process->identity().host == host;
      if (role == Role::kWorked && !is_there) return std::nullopt;
      if (role == Role::kWaited || !is_there) continue;
      if (finding.suspects.empty() || rank.number < finding.rank.number) finding.rank = named(rank);
      finding.suspects.push_back(rank.number);
    }
    std::ranges::sort(finding.suspects);
    return finding;
  }

  Stall::Stop stop_of(const ringside_digest& digest, const ringside_delays& delays) const {
    return {longest_period_of(delays),
            {std::string(job_.names[Name{digest.function}]), digest.seq},
            std::nullopt};
  }

  Stall short_stops_of(const Process& process, Period period) const {
    Stall stall;
    for (const ringside_digest& digest : overlapping(process.digests, period)) {
      if (digest.short_stops.count == 0) continue;
      stall.stops.push_back(stop_of(digest, digest.short_stops));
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
    episode.is_common = is_common();
    if (is_all_seen) std::ranges::replace(roles_, Role::kDidNotWait, Role::kWorked);
    if (!worst || (3 * most.own < 2 * most.lost && !(is_all_seen && 3 * most.waited < most.lost))) return;
    episode.finding = finding_by_roles();
    if (!episode.finding) return;
    if (episode.shape == Episode::Shape::kShortStops) {
      Stall stall = short_stops_of(*worst, episode.period);
      stall.recurs_with_steps = episode.is_planned;
      episode.finding->details = stall;
      return;
    }
    const double added = std::max(most.own, most.lost),
                 work = std::clamp(1 - most.nccl_time / most.time, 0.0, 1.0);
    episode.finding->details = LateRank{.work = {work, work - added / most.time},
                                        .part = LateRank::Part::kUnknown,
                                        .are_all_late = std::ranges::count(roles_, Role::kWorked) > 1,
                                        .is_by_digests = true};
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

  void add_stops(std::vector<Episode>& episodes) {
    std::vector<OwnStop> stops;
    for (const Process& process : job_.processes)
      for (const ringside_digest& digest : overlapping(process.digests, asked_))
        for (const auto kind : {&ringside_digest::stops, &ringside_digest::planned_stops})
          if (overlap_of(longest_period_of(digest.*kind), asked_) > 0)
            stops.push_back({&process, &digest, kind});
    std::ranges::stable_sort(stops, std::greater(), [](const OwnStop& stop) {
      return std::pair(!stop.is_planned(), longest_of(stop.delays()));
    });
    for (const OwnStop& stop : stops) {
      const ringside_delays& delays = stop.delays();
      if (judged_stops_.contains(&delays)) continue;
      Episode episode{{longest_period_of(delays), static_cast<double>(delays.total_ns)},
                      Episode::Shape::kStop};
      episode.is_planned = stop.is_planned();
      const Period near = widened(episode.period, leeway_at(*stop.digest));
      if (judged_++ >= kMostEpisodesJudged) {
        if (near_stops_.add_if_new(near)) episodes.push_back(episode);
        continue;
      }
      near_stops_.add(near);
      for (const Process& process : job_.processes) roles_[process.index] = role_in(stop, process);
      episode.is_common = is_common();
      episode.finding = finding_by_roles();
      if (episode.finding) {
        if (const Comm* comm = job_.comm(stop.digest->comm)) episode.finding->comm = named(*comm);
        episode.finding->details = Stall{.stops = {stop_of(*stop.digest, delays)},
                                         .unlisted = delays.count - 1,
                                         .recurs_with_steps = stop.is_planned()};
      }
      episodes.push_back(std::move(episode));
    }
  }

  // Those for which no process is seen to have stopped.
  void add_holds(std::vector<Episode>& episodes) {
    for (const Process* witness : witnesses_) {
      for (const ringside_digest& digest : overlapping(witness->digests, asked_)) {
        const Period period = longest_period_of(digest.holds);
        if (overlap_of(period, asked_) <= 0 || !near_stops_.add_if_new(period)) continue;
        near_stops_.add(widened(period, leeway_at(digest)));
        episodes.push_back({{period, static_cast<double>(period.length())}, Episode::Shape::kStop});
      }
    }
  }

  const Job& job_;
  const Period asked_;
  const std::vector<const Process*> witnesses_;
  std::vector<Role> roles_;  // by process, in the episode at hand
  std::size_t judged_ = 0;
  std::unordered_set<const ringside_delays*> judged_stops_;
  KnownPeriods near_stops_;
};

}  // namespace

// A host that runs ahead makes its calls in bursts, so calls alone count only where nothing else is seen.
std::vector<const Process*> pace_witnesses(const Job& job) {
  std::vector<const Process*> timed, others;
  for (const Process& process : job.processes) {
    const auto is_timed = [](const ringside_digest& digest) { return digest.is_timed != 0; };
    const auto has_steps = [](const ringside_digest& digest) { return digest.steps > 0; };
    const auto with_steps = std::ranges::count_if(process.digests, has_steps);
    if (with_steps > 0)
      (2 * std::ranges::count_if(process.digests, is_timed) > with_steps ? timed : others)
          .push_back(&process);
  }
  if (timed.empty()) timed = std::move(others);
  std::ranges::stable_sort(timed, std::greater(),
                           [](const Process* process) { return process->digests.size(); });
  return timed;
}

std::vector<Episode> find_episodes(const Job& job, Period asked) {
  return job.comms.empty() ? std::vector<Episode>() : EpisodeFinder(job, asked).find();
}

}  // namespace ringside::analysis
