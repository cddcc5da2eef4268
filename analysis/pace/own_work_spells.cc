// Stretches in which one host worked for longer than the others, in a job whose step time wanders too much to
// show them. What slows all ranks alike drops out of that comparison.
#include <algorithm>
#include <cmath>

#include "analysis/detect/thresholds.h"
#include "analysis/pace/parts.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// The usual own work at some time is the median of this many processes'.
constexpr std::size_t kProcessesCompared = 5;

// Sums over the steps of one kind, in nanoseconds.
struct Work {
  void add(const ringside_digest& digest) {
    steps += static_cast<double>(digest.steps);
    time += static_cast<double>(digest.step_ns);
    own += static_cast<double>(digest.own_ns);
    nccl += static_cast<double>(digest.nccl_ns);
    squares += static_cast<double>(digest.step_ns) * step_time_in(digest);
    ++digests;
  }
  double own_share() const { return own / time; }
  // Of its mean step time, by how that differs between digests.
  double variance() const {
    return std::max(squares / steps - std::pow(time / steps, 2), 0.0) / (digests - 1);
  }

  double steps = 0, time = 0, own = 0, nccl = 0, squares = 0, digests = 0;
};

// A process in some period, and for as long before and after it.
struct Comparison {
  Comparison(Digests all, Period period) {
    const Digests near = overlapping(all, widened(period, period.length()));
    if (near.empty()) return;
    const ringside_digest& usual = *std::ranges::max_element(near, {}, &ringside_digest::step_ns);
    for (const ringside_digest& digest : near)
      if (digest.steps > 0 && digest.step_ns > 0 && have_like_steps(digest, usual))
        (period.contains((digest.start_unix_ns + end_time_of(digest)) / 2) ? inside : around).add(digest);
  }
  bool is_seen() const { return inside.digests >= 2 && around.digests >= 2 && inside.nccl > 0; }
  double growth_of(double Work::*part) const {
    return inside.*part - inside.steps * around.*part / around.steps;
  }
  double variance() const { return inside.steps * inside.steps * (inside.variance() + around.variance()); }

  Work inside, around;
};

double own_share_of(const ringside_digest& digest) {
  return static_cast<double>(digest.own_ns) / static_cast<double>(std::max<std::uint64_t>(digest.step_ns, 1));
}

struct UsualShare {
  Nanos until;
  double own;
};
std::vector<UsualShare> usual_shares(const std::vector<const Process*>& witnesses) {
  const std::size_t compared = std::min(witnesses.size(), kProcessesCompared);
  std::vector<UsualShare> usual;
  for (const ringside_digest& digest : witnesses.front()->digests) {
    std::vector<double> shares;
    for (std::size_t index = 0; index < compared; ++index) {
      Work work;
      for (const ringside_digest& same :
           overlapping(witnesses[index * witnesses.size() / compared]->digests, period_of(digest)))
        if (same.steps > 0) work.add(same);
      if (work.time > 0) shares.push_back(work.own_share());
    }
    if (!shares.empty()) usual.push_back({end_time_of(digest), percentile(shares, 50)});
  }
  return usual;
}

// Those in which its steps would have been slow, had they varied only by its own work beyond the others'.
std::vector<Period> periods_of_more_work(const Process& process, std::span<const UsualShare> usual) {
  const ringside_digest& longest = *std::ranges::max_element(process.digests, {}, &ringside_digest::step_ns);
  std::vector<ringside_digest> steadied;
  double least = 1, most = -1;
  for (const ringside_digest& digest : process.digests) {
    if (digest.steps == 0 || !have_like_steps(digest, longest)) continue;
    while (usual.size() > 1 && 2 * usual.front().until < digest.start_unix_ns + end_time_of(digest))
      usual = usual.subspan(1);
    const double beyond = own_share_of(digest) - usual.front().own;
    least = std::min(least, beyond);
    most = std::max(most, beyond);
    steadied.emplace_back(digest).step_ns =
        static_cast<std::uint64_t>(static_cast<double>(digest.steps) * step_time_in(longest) * (1 + beyond));
  }
  if (most - least < threshold::kLeastEpisodeCost) return {};
  const Pace pace(steadied, Pace::Of::kSteps);
  std::vector<Period> periods = pace.slow_periods();
  // Uneven batches give each rank a few heavy steps in a row by chance. A few digests may also agree by
  // chance, so their spread counts only where it is more than the jitter of the steps gives.
  std::erase_if(periods, [&](Period period) {
    const Comparison own(steadied, period);
    return !own.is_seen() || own.inside.steps < threshold::kLeastEpisodeSteps ||
           !Loss{.time = own.inside.time,
                 .steps = own.inside.steps,
                 .lost = own.growth_of(&Work::time),
                 .variance = std::max(own.variance(), pace.loss_in(period).variance)}
                .is_episode();
  });
  return periods;
}

// It costs what the suspect's work grew by, as far as that took it past everyone else's.
std::optional<Episode> episode_of(const Job& job, const Process& suspect, Period period) {
  const Comparison own(suspect.digests, period);
  if (!own.is_seen()) return std::nullopt;
  std::vector<Comparison> all;
  std::vector<double> growths;
  for (const Process& process : job.processes)
    if (all.emplace_back(process.digests, period).is_seen())
      growths.push_back(all.back().growth_of(&Work::own));
  const double common = percentile(growths, 50), growth = own.growth_of(&Work::own) - common;
  Roles roles(all.size());
  double busiest_other = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (!all[index].is_seen()) continue;
    const bool has_worked = 2 * (all[index].growth_of(&Work::own) - common) >= growth;
    roles[index] = has_worked ? Role::kWorked : Role::kWaited;
    if (!has_worked) busiest_other = std::max(busiest_other, all[index].inside.own_share());
  }
  const double lost = std::min(growth, own.inside.own - busiest_other * own.inside.time);
  const Loss loss{.time = own.inside.time,
                  .steps = own.inside.steps,
                  .nccl_time = own.inside.nccl,
                  .lost = lost,
                  .own = lost};
  const double wander = 2 * std::sqrt(own.variance());
  if (!loss.is_episode() || wander < threshold::kMeasuringError * lost ||
      std::abs(own.growth_of(&Work::time) - lost) > 2 * wander)
    return std::nullopt;
  Episode episode{{period, lost}, Episode::Shape::kSlowSteps, loss, finding_by_roles(job, roles)};
  if (!episode.finding) return std::nullopt;
  episode.finding->details = late_rank_by(loss, roles);
  episode.loss.variance = own.variance();
  episode.is_measured = false;
  return episode;
}

}  // namespace

std::vector<Episode> own_work_spells(const Job& job, Period asked) {
  const std::vector<const Process*> witnesses = pace_witnesses(job);
  const std::vector<UsualShare> usual = usual_shares(witnesses);
  if (usual.empty()) return {};
  std::vector<Episode> episodes;
  KnownPeriods known;
  std::size_t judged = 0;
  for (const Process* process : witnesses) {
    for (const Period whole : periods_of_more_work(*process, usual)) {
      const Period period{std::max(whole.start, asked.start), std::min(whole.end, asked.end)};
      if (period.length() <= 0 || judged++ >= kMostEpisodesJudged) continue;
      std::optional<Episode> episode = episode_of(job, *process, whole);
      if (!episode || !known.add_if_new(period)) continue;
      episode->lost_ns *= static_cast<double>(period.length()) / static_cast<double>(whole.length());
      episode->period = period;
      episodes.push_back(std::move(*episode));
    }
  }
  return episodes;
}

}  // namespace ringside::analysis
