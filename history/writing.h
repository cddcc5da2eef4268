// Adds rows to the history.
#pragma once

#include "analysis/read/snapshot.h"
#include "history/database.h"

namespace ringside::history {

// Numbers of a process's summaries: the first that the file lacked, the first that its map still had, and the
// one to come.
struct Copied {
  std::uint64_t wanted, first, next;
};
// Its state, the summaries that the file lacks, and those readings of the probes. It needs a transaction.
Copied write_process(const analysis::MapReading& reading, const std::vector<ringside_summary>& probed,
                     Database& database);
// Of a rank that never had a map, with its readings. It needs a transaction.
void write_failed_start(analysis::Snapshot snapshot, Database& database);
// Records from before that time may be missing.
void write_loss(Nanos time, const std::string& text, Database& database);

}  // namespace ringside::history
