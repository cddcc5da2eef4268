// Learns how processes end that are not our children.
#pragma once

#include <ringside/sample_map.h>

#include <map>
#include <mutex>
#include <vector>

#include "common/base/clock.h"
#include "common/base/descriptor.h"

namespace ringside::cli {

class EndWatcher {
 public:
  struct Ended {
    pid_t pid;
    ringside_observed_ending observed;
  };

  // Any thread may call these two. A process is watched once.
  void watch(pid_t pid);
  bool is_watching(pid_t pid) const;
  // Returns as soon as any has ended.
  std::vector<Ended> wait(Nanos timeout);

 private:
  struct Watched {
    Descriptor handle;  // not valid before Linux 5.3
    std::uint64_t start_ticks;
    bool may_trace;        // or else /proc gives every exit status as 0
    std::string oom_file;  // of its cgroup
    ringside_observed_ending observed{};
  };

  // False if it has not ended.
  bool note_end(pid_t pid, Watched& watched);

  mutable std::mutex mutex_;
  std::map<pid_t, Watched> watched_;
  std::map<std::string, std::uint64_t> oom_kills_;  // that are accounted for, by that file
};

}  // namespace ringside::cli
