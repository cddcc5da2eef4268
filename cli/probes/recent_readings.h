// What the agent's probes have seen in the last minutes. Any thread may call it.
#pragma once

#include <deque>
#include <mutex>

#include "analysis/read/map_follower.h"
#include "common/model/reading.h"

namespace ringside::cli {

class RecentReadings {
 public:
  void add(const analysis::ProcessId& process, const Reading& reading);
  std::vector<ringside_summary> of(const analysis::ProcessId& process) const;
  // That of its latest such reading; empty if it has none.
  std::string name_in(const analysis::ProcessId& process, Measure measure) const;

  // Those that the history lacks, and the number to give once it has them.
  std::pair<std::vector<ringside_summary>, std::uint64_t> unstored(const analysis::ProcessId& process) const;
  void note_stored(const analysis::ProcessId& process, std::uint64_t until);
  void forget_old();

 private:
  struct Kept {
    std::deque<ringside_summary> readings;
    std::uint64_t added = 0, stored = 0;
  };

  mutable std::mutex mutex_;
  std::map<analysis::ProcessId, Kept> kept_;
};

}  // namespace ringside::cli
