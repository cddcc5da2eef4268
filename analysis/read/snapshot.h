// One process as its map shows it, apart from the map: what a host's history keeps, and `why` is sent.
#pragma once

#include "analysis/read/map_follower.h"
#include "analysis/read/periods.h"
#include "common/model/reading.h"

namespace ringside::analysis {

// It may hold anything.
struct Snapshot {
  std::string path;  // for messages
  uid_t user = 0;
  ringside_process process{};
  Nanos heartbeat = 0;
  Liveness liveness{};
  std::uint64_t dropped = 0;
  NameTable names{};
  MapReader::State state{};
  std::string environment{};

  bool has_summaries = false;  // a map of version 1 has none
  bool is_cut_off = false;     // its history ends while it ran, and its map has gone
  std::vector<ringside_summary> summaries{};
  std::vector<Period> covered{};           // of which it has every summary, gaps among them; united
  std::vector<ringside_digest> digests{};  // checked, unlike the rest
  ringside_ending ending{};

  ProcessId id() const { return {user, process.pid, process.start_unix_ns}; }
  // Up to when the process has written all its summaries.
  Nanos summarized_until() const;
};

// With its digests, and no summaries yet.
Snapshot snapshot_of(const MapReading& reading);
// Those that the map still has, from number `first` on. The earlier ones went up to the time `since`.
void add_summaries(const MapReader& map, Snapshot& snapshot, std::uint64_t first = 0, Nanos since = 0);
std::vector<Reading> readings_in(const Snapshot& snapshot);
// What was overwritten before these ended no later than this. There must be one.
Nanos end_of_overwritten(const std::vector<ringside_summary>& oldest_first);

}  // namespace ringside::analysis
