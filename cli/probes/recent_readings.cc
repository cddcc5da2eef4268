#include "cli/probes/recent_readings.h"

#include <bit>

#include "common/model/summary.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostRecentOfProcess = 2048;
constexpr Nanos kRecentFor = 600 * kSecond;

}  // namespace

void RecentReadings::add(const analysis::ProcessId& process, const Reading& reading) {
  const std::lock_guard lock(mutex_);
  Kept& kept = kept_[process];
  if (kept.readings.size() == kMostRecentOfProcess) kept.readings.pop_front();
  kept.readings.push_back(summary_of(reading));
  ++kept.added;
}

std::vector<ringside_summary> RecentReadings::of(const analysis::ProcessId& process) const {
  const std::lock_guard lock(mutex_);
  const auto found = kept_.find(process);
  if (found == kept_.end()) return {};
  return {found->second.readings.begin(), found->second.readings.end()};
}

std::string RecentReadings::name_in(const analysis::ProcessId& process, Measure measure) const {
  const std::lock_guard lock(mutex_);
  const auto found = kept_.find(process);
  if (found == kept_.end()) return "";
  const std::deque<ringside_summary>& readings = found->second.readings;
  const auto latest =
      std::find_if(readings.rbegin(), readings.rend(), [measure](const ringside_summary& one) {
        return Measure{std::bit_cast<ringside_reading>(one).measure} == measure;
      });
  return latest == readings.rend() ? "" : reading_of(*latest).name;
}

std::pair<std::vector<ringside_summary>, std::uint64_t> RecentReadings::unstored(
    const analysis::ProcessId& process) const {
  const std::lock_guard lock(mutex_);
  const auto found = kept_.find(process);
  if (found == kept_.end()) return {};
  const auto& [readings, added, stored] = found->second;
  const auto count = static_cast<std::ptrdiff_t>(std::min<std::uint64_t>(added - stored, readings.size()));
  return {{readings.end() - count, readings.end()}, added};
}

void RecentReadings::note_stored(const analysis::ProcessId& process, std::uint64_t until) {
  const std::lock_guard lock(mutex_);
  if (const auto found = kept_.find(process); found != kept_.end())
    found->second.stored = std::max(found->second.stored, until);
}

void RecentReadings::forget_old() {
  const std::lock_guard lock(mutex_);
  const Nanos oldest = unix_now() - kRecentFor;
  for (auto& [process, kept] : kept_)
    while (!kept.readings.empty() && time_of(kept.readings.front()) < oldest) kept.readings.pop_front();
  std::erase_if(kept_, [](const auto& entry) { return entry.second.readings.empty(); });
}

}  // namespace ringside::cli
