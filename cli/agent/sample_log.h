// Appends every sample to rotated JSON-lines files, and carries on where an earlier agent stopped.
#pragma once

#include <filesystem>

#include "cli/commands.h"
#include "cli/host/watch.h"

namespace ringside::cli {

class SampleLog {
 public:
  // Throws std::system_error if the folder cannot be written.
  explicit SampleLog(const AgentOptions& options);

  // Neither throws: what cannot be written is counted.
  void take(const Reading& reading);
  void end_round();

  std::uint64_t dropped() const { return dropped_; }

 private:
  void append(const std::string& lines);
  void open_next_file();
  void save_places();
  void report(const std::exception& error);

  std::filesystem::path folder_;
  std::string node_, prefix_, places_path_;
  std::uint64_t file_limit_;
  std::size_t files_kept_;

  Descriptor file_;
  std::uint64_t file_bytes_ = 0;
  Nanos file_began_ = 0;

  struct Place {
    std::uint64_t written = 0;  // the last sample's sequence
    Nanos seen = 0;
  };
  std::map<ProcessId, Place> places_;
  bool places_changed_ = false, failing_ = false;
  std::uint64_t dropped_ = 0;
};

}  // namespace ringside::cli
