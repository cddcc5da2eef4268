// Copies each process's summaries and position from its map, and the probes' readings of it, to the disk.
#pragma once

#include <atomic>
#include <mutex>

#include "analysis/read/snapshot.h"
#include "cli/agent/options.h"
#include "cli/fleet/database.h"
#include "cli/probes/recent_readings.h"

namespace ringside::cli {

struct HistoryCounts {
  std::uint64_t bytes = 0, errors = 0, lost_summaries = 0;
};

// A write that fails loses nothing until the map wraps, as the next one begins where the file ends.
class History {
 public:
  // Throws std::runtime_error if the folder cannot be had, or holds a newer release's history.
  History(const AgentOptions& options, RecentReadings& readings);

  void take(const analysis::MapReading& reading);
  void end_round();
  // The next round writes every process.
  void write_soon() { is_due_ = true; }
  // Leaves all of it in the one file.
  void close() { database_.reset(); }
  const HistoryCounts& counts() const { return counts_; }

  // These two are for any thread. The first is empty unless writing fails now.
  std::string trouble() const;
  void note_damage() { is_damaged_ = true; }

 private:
  void open();
  void attempt(const std::function<void()>& work);
  void replace_damaged_file();
  void write(const analysis::MapReading& reading, const std::vector<ringside_summary>& probed);
  void set_trouble(const std::string& trouble);

  std::string folder_;
  std::uint64_t budget_;
  RecentReadings& readings_;
  Descriptor lock_;
  std::optional<Database> database_;
  HistoryCounts counts_;
  bool is_due_ = true;
  Nanos next_write_ = 0, next_expiry_ = 0;
  std::optional<Nanos> untold_damage_;

  std::atomic<bool> is_damaged_ = false;
  mutable std::mutex mutex_;
  std::string trouble_;
};

}  // namespace ringside::cli
