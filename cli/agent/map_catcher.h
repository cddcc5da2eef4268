// Opens each map as it appears. New processes remove the maps of those that have ended, so among many short
// jobs a map can come and go between two of the agent's rounds.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "analysis/read/map_follower.h"

namespace ringside::cli {

class MapCatcher {
 public:
  explicit MapCatcher(Settings settings);

  // Gives it those that have appeared since the last call.
  void hand_to(analysis::MapFollower& follower);
  // The follower may have found a map by itself.
  void note_read(const std::string& path);
  // Those that were gone before either could open them.
  std::uint64_t missed() const { return missed_; }

 private:
  struct Caught {
    std::string path;
    MapReader reader;
  };

  bool is_full();
  void run(const std::stop_token& stop);
  void watch_new_places();
  void read_events();
  void catch_map(const Folder& folder, const std::string& name);

  Settings settings_;
  Descriptor events_;
  std::map<int, Folder> watched_;
  std::atomic<std::uint64_t> missed_ = 0;
  std::array<std::set<std::string>, 2> read_;  // the names of the latest, and of those before
  std::mutex mutex_;
  std::set<std::string> gone_;
  std::vector<Caught> caught_;
  std::jthread thread_;
};

}  // namespace ringside::cli
