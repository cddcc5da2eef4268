#include "analysis/pace/episodes.h"

#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/pace/parts.h"

namespace ringside::analysis {

bool have_most_worked(const Roles& roles) {
  return 2 * std::ranges::count(roles, Role::kWorked) > std::ssize(roles);
}

std::optional<Finding> finding_by_roles(const Job& job, const Roles& roles) {
  const auto workers = std::ranges::count(roles, Role::kWorked);
  if (workers == 0 || workers > std::ranges::count(roles, Role::kWaited)) return std::nullopt;
  const std::string& host =
      job.processes[std::ranges::find(roles, Role::kWorked) - roles.begin()].identity().host;
  Finding finding{.comm = named(job.world ? *job.world : job.comms.front())};
  for (const Rank& rank : job.ranks) {
    const Role role = roles[rank.process->index];
    const bool is_there = rank.host() == host;
    if (role == Role::kWorked && !is_there) return std::nullopt;
    if (role == Role::kWaited || !is_there) continue;
    if (finding.suspects.empty() || rank.number < finding.rank.number) finding.rank = named(rank);
    finding.suspects.push_back(rank.number);
  }
  std::ranges::sort(finding.suspects);
  return finding;
}

LateRank late_rank_by(const Loss& loss, const Roles& roles) {
  const double added = std::max(loss.own, loss.lost),
               work = std::clamp(1 - loss.nccl_time / loss.time, 0.0, 1.0);
  return {.work = {work, work - added / loss.time},
          .part = LateRank::Part::kUnknown,
          .are_all_late = std::ranges::count(roles, Role::kWorked) > 1,
          .is_by_digests = true};
}

Stall::Stop longest_stop_of(const ringside_digest& digest, const ringside_delays& delays, const Job& job) {
  return {
      longest_period_of(delays), {std::string(job.names[Name{digest.function}]), digest.seq}, std::nullopt};
}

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
  if (job.comms.empty() || pace_witnesses(job).empty()) return {};
  std::vector<Episode> episodes = slow_spells(job, asked);
  for (Episode& better : own_work_spells(job, asked)) {
    // What wanders can lengthen a spell of slow steps, split it, or hide its culprit.
    const auto is_of_it = [&](const Episode& spell) {
      return spell.shape == Episode::Shape::kSlowSteps && spell.is_measured &&
             overlap_of(spell.period, better.period) > 0 &&
             (!spell.finding || spell.finding->suspects == better.finding->suspects);
    };
    const auto is_far_longer = [&](const Episode& spell) {
      return is_of_it(spell) && spell.period.length() > 2 * better.period.length();
    };
    if (std::ranges::any_of(episodes,
                            [&](const Episode& spell) { return spell.finding && is_far_longer(spell); }))
      continue;
    std::erase_if(episodes, [&](const Episode& spell) { return is_of_it(spell) && !is_far_longer(spell); });
    episodes.push_back(std::move(better));
  }
  std::ranges::move(long_delays(job, asked), std::back_inserter(episodes));
  std::ranges::stable_sort(episodes, std::greater(), [](const Episode& episode) {
    return std::tuple(!episode.is_planned && !episode.is_common, !episode.finding, episode.lost_ns);
  });
  return episodes;
}

}  // namespace ringside::analysis
