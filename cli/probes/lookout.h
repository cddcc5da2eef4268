// What only another process can see of a job: how each rank ends, and the ranks that have not started. The
// agent and `ringside run` each have one.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "cli/probes/end_watcher.h"
#include "cli/probes/starts.h"

namespace ringside::cli {

class Lookout {
 public:
  // For a rank that failed before it had a map. It is called on a thread of the lookout's.
  using OnFailedStart = std::function<void(const analysis::Snapshot&)>;

  // With an `ancestor`, only its descendants count as starting.
  Lookout(Settings settings, OnFailedStart on_failed_start, pid_t ancestor = 0);

  // These are for any thread.
  std::vector<analysis::Snapshot> starting_ranks() const;
  // Returns once the ancestor has ended and the ends of its ranks are on record, or it has given up on them.
  void wait_for_job();

 private:
  // A process, whatever its map's name, and whoever asks.
  using Key = std::tuple<uid_t, std::uint64_t, std::int32_t, std::uint64_t>;
  struct KnownMap {
    MapPlace place;
    std::string name;
    Key key;
  };

  struct Starting {
    analysis::Snapshot latest;
    // A rank that gives up waiting is busy with its exit when it is last seen.
    std::optional<analysis::Snapshot> still;
  };

  static Key key_of(const ringside_process& process, uid_t user);
  void watch(pid_t pid, const Key& key);
  void find_maps();
  void record(const EndWatcher::Ended& ended);
  void watch_ends(const std::stop_token& stop);
  void watch_starts(const std::stop_token& stop);

  const Settings settings_;
  const OnFailedStart on_failed_start_;
  const pid_t ancestor_;
  EndWatcher watcher_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, KnownMap> maps_;  // by path
  std::map<pid_t, Key> keys_;
  std::map<pid_t, Starting> starting_;
  std::set<pid_t> of_job_;  // the ancestor and those of its descendants that are watched

  std::jthread ends_thread_, starts_thread_;
};

}  // namespace ringside::cli
