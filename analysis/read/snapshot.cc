#include "analysis/read/snapshot.h"

#include <algorithm>
#include <span>

#include "common/model/digest.h"
#include "common/model/summary.h"

namespace ringside::analysis {

Nanos Snapshot::summarized_until() const {
  return liveness == Liveness::kExited ? kForever : checked_time(heartbeat) - kSummaryDelay;
}

Snapshot snapshot_of(const MapReading& reading) {
  return {.path = reading.path,
          .user = reading.id.user,
          .process = reading.process,
          .heartbeat = reading.header.heartbeat_unix_ns,
          .liveness = reading.liveness,
          .dropped = dropped_events(reading.losses),
          .names = reading.names,
          .state = reading.state,
          .environment = reading.map.environment(),
          .has_summaries = reading.map.has_summaries(),
          .digests = checked_digests(reading.map.digests()),
          .ending = reading.ending};
}

std::vector<Reading> readings_in(const Snapshot& snapshot) {
  std::vector<Reading> readings;
  for (const ringside_summary& summary : snapshot.summaries)
    if (is_reading(summary)) readings.push_back(reading_of(summary));
  return readings;
}

Nanos end_of_overwritten(const std::vector<ringside_summary>& oldest_first) {
  constexpr std::size_t kOutOfOrder = 32;
  const auto oldest = std::span(oldest_first).first(std::min(oldest_first.size(), kOutOfOrder));
  return time_of(std::ranges::max(oldest, {}, time_of));
}

void add_summaries(const MapReader& map, Snapshot& snapshot, std::uint64_t first, Nanos since) {
  const auto [summaries, overwritten, next] = map.summaries_from(first);
  if (overwritten > 0) since = summaries.empty() ? kForever : end_of_overwritten(summaries);
  if (since < snapshot.summarized_until()) snapshot.covered.push_back({since, snapshot.summarized_until()});
  snapshot.covered = united(std::move(snapshot.covered));
  snapshot.summaries.insert(snapshot.summaries.end(), summaries.begin(), summaries.end());
  snapshot.names = map.names();
}

}  // namespace ringside::analysis
