#include "analysis/report/episodes.h"

#include <algorithm>
#include <cmath>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/explain/explain.h"
#include "analysis/observe/step_times.h"
#include "analysis/report/coverage.h"
#include "analysis/report/step_time.h"

namespace ringside::analysis {
namespace {

// The steps around a stop show what is usual.
constexpr Nanos kAroundStop = 8 * kSecond;
// A suspect's host is compared with this many others.
constexpr std::size_t kOtherHostsLookedAt = 7;
// Of some time. Summaries that have this part of it count as whole.
constexpr double kWholePart = 0.9;

bool share_a_suspect(const Finding& one, const Finding& other) {
  return std::ranges::find_first_of(one.suspects, other.suspects) != one.suspects.end() ||
         (one.suspects.empty() && other.suspects.empty());
}

const Stall::Stop* stop_near(Period period, const Finding& finding) {
  const auto* stall = finding.as<Stall>();
  if (!stall) return nullptr;
  const auto found = std::ranges::find_if(stall->stops, [&](const Stall::Stop& stop) {
    return overlap_of(stop.period, widened(period, threshold::kClockDoubt)) > 0;
  });
  return found == stall->stops.end() ? nullptr : &*found;
}

// Whether a finding from summaries is about that episode, and mostly about nothing else.
bool is_about(const Episode& episode, const Finding& finding) {
  if (finding.is_fatal() || (episode.finding && !share_a_suspect(*episode.finding, finding))) return false;
  if (episode.shape == Episode::Shape::kStop) return stop_near(episode.period, finding) != nullptr;
  return 2 * overlap_of(episode.period, finding.period) >= finding.period.length();
}

double share_of(const Episode& episode) {
  return std::min(episode.lost_ns / static_cast<double>(std::max<Nanos>(episode.period.length(), 1)), 1.0);
}

// A rank's planned stops are one finding, and its others another.
bool are_of_one_stall(const Finding& one, const Finding& other) {
  const auto *stall = one.as<Stall>(), *others = other.as<Stall>();
  return stall && others && one.suspects == other.suspects &&
         stall->recurs_with_steps == others->recurs_with_steps;
}

void join_stops(Finding& finding, const Finding& more) {
  auto& stall = std::get<Stall>(finding.details);
  const Stall& others = *more.as<Stall>();
  stall.stops.insert(stall.stops.end(), others.stops.begin(), others.stops.end());
  stall.unlisted += others.unlisted;
  finding.cost_ns += more.cost_ns;
  finding.period = {std::min(finding.period.start, more.period.start),
                    std::max(finding.period.end, more.period.end)};
}

// Summaries may have only one of many stops, which cost too little to be an episode.
void note_if_it_recurs(const Job& job, Period asked, Doubt& doubt) {
  const auto* single = std::get_if<doubt::SingleDelay>(&doubt);
  if (!single) return;
  const auto rank = std::ranges::find(job.ranks, single->rank.number, &Rank::number);
  const Digests digests = overlapping(rank->process->digests, asked);
  std::size_t stops = 0;
  for (const ringside_digest& digest : digests) stops += digest.short_stops.count;
  const Loss loss = Pace(digests, Pace::Of::kShortDelays).loss_in(asked);
  if (stops > 1) doubt = doubt::SmallLateness{NamedRank(single->rank), loss.own / std::max(loss.time, 1.0)};
}

// Among all the steps of a run, a few in a row are slow by chance.
void drop_hiccups(const Job& job, Period asked, Verdict& verdict) {
  constexpr double kOfRun = 0.01;
  const std::vector<const Process*> witnesses = pace_witnesses(job);
  const double digested =
      witnesses.empty() ? 0 : time_within(time_digested(witnesses.front()->digests), asked);
  std::erase_if(verdict.findings, [digested](const Finding& finding) {
    const double lost = finding.cost.episode_share * static_cast<double>(finding.period.length());
    return 2 * finding.cost_share < finding.cost.episode_share && lost < kLongDelay &&
           (finding.cost_share < kOfRun || lost < kOfRun * digested);
  });
}

class EpisodeJoiner {
 public:
  EpisodeJoiner(const Job& job, Period asked, std::vector<Episode> episodes, const CloserLook& look,
                Verdict& verdict)
      : job_(job), look_(look), verdict_(verdict), episodes_(std::move(episodes)) {
    if (episodes_.empty()) return;
    recorded_ = time_summarized_by_all(job);
    const Process& witness = *pace_witnesses(job).front();
    for (const ringside_digest& digest : overlapping(witness.digests, asked))
      if (digest.steps > 0)
        run_ = {std::min(run_.start, std::max(digest.start_unix_ns, asked.start)),
                std::min(end_time_of(digest), asked.end)};
    is_whole_ = is_recorded(run_) && std::ranges::all_of(episodes_, [this](const Episode& one) {
                  return is_recorded(one.period);
                });
  }

  void join() {
    for (const Episode& episode : episodes_)
      if (!is_left_to_summaries(episode)) add(episode);
    if (!found_.empty()) replace_findings();
    if (slowdown_ && std::ranges::none_of(verdict_.doubts, [](const Doubt& doubt) {
          return std::holds_alternative<doubt::Slowdown>(doubt);
        }))
      verdict_.add(*slowdown_);
    if (!unexplained_.delays.empty()) verdict_.add(std::move(unexplained_));
  }

 private:
  bool is_recorded(Period period) const {
    return time_within(recorded_, period) >= kWholePart * static_cast<double>(period.length());
  }

  // Whole summaries show more than digests, but only one episode of a culprit.
  bool is_left_to_summaries(const Episode& episode) const {
    if (!is_whole_) return false;
    if (episode.shape != Episode::Shape::kSlowSteps) return true;
    return std::ranges::any_of(verdict_.findings, [&](const Finding& finding) {
      const auto lies_in_it = [&](const Episode& one) {
        return one.shape == Episode::Shape::kSlowSteps &&
               (!one.finding || share_a_suspect(*one.finding, finding)) &&
               2 * overlap_of(one.period, finding.period) >=
                   std::min(one.period.length(), finding.period.length());
      };
      return !finding.is_fatal() && lies_in_it(episode) &&
             (!episode.finding || std::ranges::count_if(episodes_, [&](const Episode& one) {
                                    return one.finding && lies_in_it(one);
                                  }) == 1);
    });
  }

  std::vector<const Process*> processes_to_look_at(const Episode& episode) const {
    std::vector<const Process*> processes;
    std::set<std::string_view> other_hosts;
    for (const Process& process : job_.processes) {
      const std::string& host = process.identity().host;
      if (episode.finding && host != episode.finding->rank.host && other_hosts.size() < kOtherHostsLookedAt)
        other_hosts.insert(host);
      if (!episode.finding || host == episode.finding->rank.host || other_hosts.contains(host))
        processes.push_back(&process);
    }
    return processes;
  }

  // A fault did not cause it if digests show that as another episode, or if it is as bad at other times.
  bool is_another_fault(const Finding& seen, const Episode& episode) const {
    const auto is_it = [&](const Episode& other) { return other.finding && is_about(other, seen); };
    const auto is_as_bad = [&](const Finding& known) {
      return known.kind() == seen.kind() && !known.as<Stall>() && share_a_suspect(known, seen) &&
             !is_about(episode, known) &&
             seen.cost.episode_share - known.cost.episode_share < share_of(episode) / 2;
    };
    return !episode.finding &&
           (std::ranges::any_of(episodes_, is_it) || std::ranges::any_of(verdict_.findings, is_as_bad));
  }

  std::vector<Finding> those_about(const Episode& episode, std::vector<Finding> findings) const {
    std::erase_if(findings, [&](const Finding& seen) {
      return !is_about(episode, seen) || is_another_fault(seen, episode);
    });
    return findings;
  }

  struct Closer {
    std::vector<Finding> findings;
    double recorded_ns;
  };
  Closer look_at(const Episode& episode) {
    Closer closer{those_about(episode, verdict_.findings), time_within(recorded_, episode.period)};
    const bool is_stop = episode.shape == Episode::Shape::kStop;
    // One of a rank's stops gives the reasons for all.
    if (!closer.findings.empty() || !look_ ||
        (is_stop && episode.finding && !with_stop_looked_at_.insert(episode.finding->suspects).second))
      return closer;
    for (const Job& part :
         look_(widened(episode.period, is_stop ? kAroundStop : 0), processes_to_look_at(episode))) {
      if (part.comms.empty() || !job_.comm(part.comms.front().hash) || part.from_maps) continue;
      closer = {those_about(episode, explained_verdict(part).findings),
                time_within(witness_of(part).process->traced, episode.period)};
    }
    return closer;
  }

  void add(const Episode& episode) {
    const bool is_slowness = episode.shape == Episode::Shape::kSlowSteps;
    if (!episode.finding && !is_slowness && (episode.is_common || episode.is_planned)) return;
    const Closer closer = look_at(episode);
    if (episode.finding) return add_named(episode, closer.findings);
    double total = 0;
    for (const Finding& seen : closer.findings) total += seen.cost_ns;
    for (const Finding& seen : closer.findings)
      add_seen(episode, seen, episode.lost_ns * seen.cost_ns / std::max(total, 1.0));
    if (!closer.findings.empty()) return;
    const Loss& loss = episode.loss;
    const double enough =
        std::min(loss.time / 2, threshold::kLeastEpisodeSteps * loss.time / std::max(loss.steps, 1.0));
    if (is_slowness && (episode.is_common || closer.recorded_ns >= enough)) return note_slowdown(episode);
    unexplained_.delays.push_back(episode);
  }

  void add_named(const Episode& episode, const std::vector<Finding>& seen) {
    if (!seen.empty() && episode.shape == Episode::Shape::kSlowSteps)
      return add_seen(episode, seen.front(), episode.lost_ns);
    Finding finding = *episode.finding;
    if (!seen.empty()) {
      finding.because = seen.front().because;
      finding.checked = seen.front().checked;
      finding.unrecorded = seen.front().unrecorded;
    }
    add_priced(episode, std::move(finding), episode.lost_ns, /*is_explained=*/!seen.empty());
  }

  void add_seen(const Episode& episode, Finding finding, double lost_ns) {
    if (auto* stall = std::get_if<Stall>(&finding.details); stall && episode.shape == Episode::Shape::kStop) {
      *stall = {.stops = {*stop_near(episode.period, finding)},
                .recurs_with_steps = stall->recurs_with_steps};
    } else if (stall) {
      const double each = std::max(finding.cost_ns, 1.0) / static_cast<double>(stall->count());
      stall->unlisted =
          std::max<std::size_t>(std::llround(lost_ns / each), stall->stops.size()) - stall->stops.size();
    }
    add_priced(episode, std::move(finding), lost_ns, /*is_explained=*/true);
  }

  void add_priced(const Episode& episode, Finding finding, double lost_ns, bool is_explained) {
    finding.period = episode.period;
    finding.cost_ns = lost_ns;
    const auto earlier =
        std::ranges::find_if(found_, [&](const Finding& other) { return are_of_one_stall(finding, other); });
    if (earlier != found_.end()) {
      join_stops(*earlier, finding);
      return price(*earlier, 0);
    }
    price(finding, 2 * std::sqrt(episode.loss.variance));
    finding.cost.is_measured = episode.is_measured;
    if (!is_explained) explain(job_, finding);
    found_.push_back(std::move(finding));
  }

  void price(Finding& finding, double error_ns) const {
    const auto part_of = [](Period whole, double time) {
      return std::clamp(time / static_cast<double>(std::max<Nanos>(whole.length(), 1)), 0.0, 1.0);
    };
    const auto* stall = finding.as<Stall>();
    finding.cost_share = part_of(run_, finding.cost_ns);
    finding.cost = {.least_share = part_of(run_, finding.cost_ns - error_ns),
                    .most_share = part_of(run_, finding.cost_ns + error_ns),
                    .share_alone = finding.cost_share,
                    .episode_share = stall && stall->count() < 3 ? finding.cost_share
                                                                 : part_of(finding.period, finding.cost_ns)};
  }

  // As summaries would say of it. Where all only waited for longer, a fault may have been missed.
  void note_slowdown(const Episode& episode) {
    const Loss& loss = episode.loss;
    const double least = threshold::kLeastCostAmidNoise + (episode.is_common ? threshold::kLeastCost : 0);
    if (slowdown_ || share_of(episode) < least || loss.steps < threshold::kLeastEpisodeSteps ||
        episode.period.start <= run_.start)
      return;
    const double steps = loss.steps / digested_steps_in_step(job_);
    slowdown_ = {.period = episode.period,
                 .step_before_ns = (loss.time - loss.lost) / steps,
                 .step_ns = loss.time / steps,
                 .in_nccl_before_ns = (loss.nccl_time - loss.waited) / steps,
                 .in_nccl_ns = loss.nccl_time / steps,
                 .lasts = static_cast<double>(run_.end - episode.period.end) <
                          static_cast<double>(threshold::kClockDoubt) + loss.time / steps};
  }

  // Whether the episodes that the digests show make up for what the summaries did of it.
  bool is_accounted_for(const Finding& seen) const {
    double cost = 0;
    for (const Finding& found : found_) {
      if (seen.is_fatal() || !share_a_suspect(seen, found) ||
          overlap_of(widened(seen.period, threshold::kClockDoubt), found.period) <= 0)
        continue;
      const double recorded = time_within(recorded_, found.period) /
                              static_cast<double>(std::max<Nanos>(found.period.length(), 1));
      cost += found.cost_ns * (seen.as<Stall>() ? 1 : recorded);
    }
    return cost > 0 && 2 * cost >= seen.cost_ns;
  }

  void replace_findings() {
    std::vector<Finding>& findings = verdict_.findings;
    std::erase_if(findings, [this](const Finding& seen) { return is_accounted_for(seen); });
    std::erase_if(found_, [&](const Finding& found) {
      return std::ranges::any_of(findings, [&](const Finding& seen) {
        return seen.kind() == found.kind() && share_a_suspect(seen, found) &&
               (seen.as<Stall>() || 2 * overlap_of(found.period, seen.period) >= seen.period.length());
      });
    });
    for (Finding& finding : found_) {
      if (auto* stall = std::get_if<Stall>(&finding.details)) note_times_of_stops(*stall);
      verdict_.add(std::move(finding));
    }
    std::ranges::stable_sort(findings, std::greater(), &Finding::cost_share);
    // These are said only for want of a finding.
    std::erase_if(verdict_.doubts, [](const Doubt& doubt) {
      return std::holds_alternative<doubt::SingleDelay>(doubt) ||
             std::holds_alternative<doubt::SmallLateness>(doubt) ||
             std::holds_alternative<doubt::Slowdown>(doubt);
    });
  }

  const Job& job_;
  const CloserLook& look_;
  Verdict& verdict_;
  const std::vector<Episode> episodes_;
  std::vector<Period> recorded_;  // in the summaries
  Period run_{kForever, 0};       // in which it made steps
  bool is_whole_ = false;

  std::set<std::vector<int>> with_stop_looked_at_;
  std::vector<Finding> found_;
  std::optional<doubt::Slowdown> slowdown_;
  doubt::UnexplainedDelays unexplained_;
};

}  // namespace

void add_episodes(const Job& job, Period asked, std::vector<Episode> episodes, const CloserLook& look,
                  Verdict& verdict) {
  EpisodeJoiner(job, asked, std::move(episodes), look, verdict).join();
  drop_hiccups(job, asked, verdict);
  for (Doubt& doubt : verdict.doubts) note_if_it_recurs(job, asked, doubt);
}

}  // namespace ringside::analysis
