// A job that has no communicator yet: who has not begun to connect, while the others wait?
#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "analysis/read/python_text.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

struct StartingRank {
  const Rank* rank;
  StartStage stage;
  std::string address;
  Period still;  // in which it has got no further
  bool may_wait;

  bool is_still() const { return still.length() >= threshold::kLongStop; }
};

// Empty if there are no frames to tell by.
std::optional<bool> is_in_torch_distributed(const Process& process) {
  constexpr std::uint32_t kInnermost = 3;
  const std::span<const Reading> frames = process.readings_of(Measure::kFrame);
  if (frames.empty()) return std::nullopt;
  return std::ranges::any_of(frames, [](const Reading& frame) {
    return frame.amount == kOfMainThread && frame.count < kInnermost &&
           is_frame_of_torch_distributed(frame.name);
  });
}

std::vector<StartingRank> starting_ranks(const Job& job) {
  std::vector<StartingRank> all;
  for (const Rank& rank : job.ranks) {
    const std::span<const Reading> starts = rank.process->readings_of(Measure::kStart);
    if (starts.empty()) continue;
    const Reading& start = starts.back();
    auto stage = StartStage(std::min<std::uint64_t>(start.amount, static_cast<int>(StartStage::kBootstrap)));
    // One that waits for the store to open has no connection to it yet. One that has may be doing anything.
    const std::optional<bool> is_inside = is_in_torch_distributed(*rank.process);
    if (is_inside == true) stage = std::max(stage, StartStage::kRendezvous);
    all.push_back(
        {&rank,
         stage,
         start.name,
         {start.start, start.end},
         stage == StartStage::kBootstrap || (stage == StartStage::kRendezvous && is_inside != false)});
  }
  std::ranges::sort(all, {}, [](const StartingRank& one) { return one.rank->number; });
  return all;
}

std::vector<Hang::Start> starts_of(const std::vector<StartingRank>& all) {
  std::map<std::pair<StartStage, std::string>, Hang::Start> starts;
  for (const StartingRank& one : all)
    starts.try_emplace({one.stage, one.address}, Hang::Start{{}, one.stage, one.address})
        .first->second.ranks.push_back(one.rank->number);
  return values_of(std::move(starts));
}

std::vector<Hang::SettingOfRanks> settings_of_some(const std::vector<StartingRank>& all) {
  std::map<std::string_view, std::map<std::string_view, std::vector<int>>> by_name;
  for (const StartingRank& one : all) {
    for (std::string_view lines = one.rank->process->environment; !lines.empty();) {
      std::string_view line = take_until("\n", lines);
      const std::string_view name = take_until("=", line);
      by_name[name][line].push_back(one.rank->number);
    }
  }
  std::vector<Hang::SettingOfRanks> settings;
  for (auto& [name, by_value] : by_name) {
    std::set<int> unset;
    for (const StartingRank& one : all) unset.insert(one.rank->number);
    for (const auto& [value, ranks] : by_value)
      for (const int rank : ranks) unset.erase(rank);
    if (!unset.empty()) by_value[""].assign(unset.begin(), unset.end());
    for (const auto& [value, ranks] : by_value)
      if (by_value.size() > 1) settings.push_back({ranks, std::string(name), std::string(value)});
  }
  return settings;
}

}  // namespace

void find_hang_at_start(const Job& job, Verdict& verdict) {
  const std::vector<StartingRank> all = starting_ranks(job);
  if (all.empty()) return;
  const StartStage furthest = std::ranges::max(all, {}, &StartingRank::stage).stage;
  Hang hang{.cause = Hang::Cause::kNeverStarted, .missing = job.missing_ranks(), .starts = starts_of(all)};
  Finding finding{.period = {kForever, 0}};
  std::vector<int> busy;
  for (const StartingRank& one : all) {
    finding.period = {std::min(finding.period.start, one.still.start),
                      std::max(finding.period.end, one.still.end)};
    if (!one.is_still() && one.rank->process->is_alive()) busy.push_back(one.rank->number);
    if (one.stage != furthest || !one.may_wait) {
      if (finding.suspects.empty()) finding.rank = named(*one.rank);
      finding.suspects.push_back(one.rank->number);
    } else if (one.is_still()) {
      hang.waiting.push_back(one.rank->number);
      finding.cost_ns = std::max(finding.cost_ns, static_cast<double>(one.still.length()));
    }
  }
  if (!busy.empty()) return verdict.add(doubt::StillStarting{busy, true});
  if (hang.waiting.empty()) {
    if (std::ranges::any_of(job.processes, &Process::is_alive))
      verdict.add(doubt::StillStarting{finding.suspects, false});
    return;
  }
  if (finding.suspects.empty() && !hang.missing.empty()) {
    hang.cause = Hang::Cause::kMissing;
    finding.rank = {hang.missing.front()};
    finding.suspects = hang.missing;
  } else if (finding.suspects.empty()) {
    hang.cause = Hang::Cause::kConnecting;
    hang.settings = settings_of_some(all);
  }
  finding.details = std::move(hang);
  verdict.add(std::move(finding));
}

}  // namespace ringside::analysis
