// Appends every sample to rotated JSON-lines files, and carries on where an earlier agent stopped.
#pragma once

#include <filesystem>

#include "analysis/read/map_follower.h"
#include "cli/agent/log_files.h"

namespace ringside::cli {

class SampleLog {
 public:
  // Throws std::system_error if the folder cannot be written.
  explicit SampleLog(const AgentOptions& options);

  // Neither throws: what cannot be written is counted.
  void take(const analysis::MapReading& reading);
  void end_round();

  std::uint64_t dropped() const { return dropped_; }

 private:
  struct Cursor {
    std::uint64_t written = 0;  // the last sample's sequence
    Nanos seen = 0;
  };

  void forget_old_cursors();
  void save_cursors();
  void report(const std::exception& error);

  std::filesystem::path folder_;
  std::string node_, cursors_path_;
  LogFiles files_;
  std::map<analysis::ProcessId, Cursor> cursors_;
  bool cursors_changed_ = false, failing_ = false;
  std::uint64_t dropped_ = 0;
};

}  // namespace ringside::cli
