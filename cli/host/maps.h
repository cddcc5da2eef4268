// The maps that a command line picks, or else all of this host's.
#pragma once

#include "analysis/read/map_follower.h"

namespace ringside::cli {

// A map that cannot be read is complained of once, and skipped.
class ChosenMaps {
 public:
  // With no `pids`, every process. The settings are read here.
  ChosenMaps(analysis::MapFollower::Options options, std::vector<int> pids);

  // What `visit` throws as std::runtime_error is a failure of that map alone.
  void poll(const std::function<void(const analysis::MapReading&)>& visit);
  // Complains if there was no map at all. False if any failed.
  bool finish() const;

 private:
  void fail(const std::string& path, const std::string& cause);

  analysis::MapFollower::Options options_;
  std::vector<int> pids_;
  analysis::MapFollower follower_;
  bool failed_ = false, found_ = false;
};

}  // namespace ringside::cli
