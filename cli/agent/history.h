// Copies each process's summaries and position from its map, and the probes' readings of it, to the disk.
#pragma once

#include <mutex>
#include <set>

#include "analysis/read/snapshot.h"
#include "cli/agent/options.h"
#include "cli/probes/recent_readings.h"
#include "history/file.h"
#include "history/writing.h"

namespace ringside::cli {

struct HistoryCounts {
  std::uint64_t bytes = 0, budget = 0, errors = 0, lost_summaries = 0, lost_processes = 0;
};

// A write that fails loses nothing until the map wraps or goes, as the next one begins where the file ends.
class History {
 public:
  // Throws std::runtime_error if the folder cannot be had, or holds a newer release's history.
  History(const AgentOptions& options, RecentReadings& readings);

  // Returns whether this round must also bring the processes that have ended, which the file lacks.
  bool begin_round();
  void take(const analysis::MapReading& reading);
  void take_failed_start(const analysis::Snapshot& snapshot);
  void end_round();
  // The next round writes every process.
  void write_soon() { is_due_ = true; }
  // Leaves all of it in the one file.
  void close() { file_.close(); }

  // The rest is for any thread.
  HistoryCounts counts() const;
  // Empty unless writing fails now.
  std::string trouble() const;
  history::File& file() { return file_; }

 private:
  bool attempt(const std::function<void()>& work);
  void count_lost_summaries(const analysis::ProcessId& process, history::Copied copied);
  void tidy();
  void set_trouble(const std::string& trouble);

  history::File file_;
  RecentReadings& readings_;
  // The wall clock may be set forward by mistake, and must not take the history with it.
  const Nanos unix_offset_at_start_ = unix_offset();
  HistoryCounts counts_;
  bool is_due_ = true, lacks_ended_ = false;
  Nanos next_write_ = 0, next_expiry_ = 0;
  std::optional<std::pair<Nanos, std::string>> untold_loss_;
  // Those that have ended and could not be written; and those of them that this round has yet to bring.
  std::set<analysis::ProcessId> unwritten_, awaited_;
  // The file may forget a process, so it cannot say which summaries have been stored or counted as lost.
  std::map<analysis::ProcessId, std::uint64_t> counted_until_;

  mutable std::mutex mutex_;
  std::string trouble_;
  HistoryCounts published_counts_;
};

}  // namespace ringside::cli
