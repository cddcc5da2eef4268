// The agent's lookout, and what it has of the ranks that never got a map.
#pragma once

#include <deque>

#include "cli/probes/lookout.h"

namespace ringside::cli {

// Any thread may call it.
class StartRecords {
 public:
  explicit StartRecords(const Settings& settings);

  // Those that are starting, and the latest that have failed to.
  std::vector<analysis::Snapshot> snapshots() const;
  // Those that have failed since the last call.
  std::vector<analysis::Snapshot> take_failed();

 private:
  mutable std::mutex mutex_;
  std::deque<analysis::Snapshot> failed_;
  std::size_t not_taken_ = 0;
  Lookout lookout_;
};

}  // namespace ringside::cli
