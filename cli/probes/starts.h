// Finds the ranks that have no communicator yet, and so no map, by their launcher's variables. NCCL loads no
// profiler until its bootstrap is over.
#pragma once

#include <functional>

#include "analysis/read/snapshot.h"
#include "cli/probes/start_stage.h"
#include "common/base/settings.h"

namespace ringside::cli {

struct StartingRank {
  pid_t pid;  // as we know it
  analysis::Snapshot snapshot;
  bool stands_still;
};

class Starts {
 public:
  // Whether it has a map, or is otherwise not to be looked at.
  using IsLeftOut = std::function<bool(const ringside_process& process, uid_t user)>;

  // With an `ancestor`, only among its descendants.
  Starts(Settings settings, IsLeftOut is_left_out, pid_t ancestor = 0);

  // A rank stands still if it has got no further between two looks.
  void look();
  // Of those that have stood still for that long, once for each standstill. Returns why frames are missing.
  std::string read_stacks_after(Nanos standstill);
  // Those of the jobs in which any rank has loaded NCCL.
  std::vector<StartingRank> ranks() const;

 private:
  // What a rank's children inherit. A launcher's children differ from it.
  using Identity = std::tuple<uid_t, std::string, int, int, std::string>;
  struct Launched {
    Identity identity;
    ringside_process process;
    pid_t parent;
    std::string environment;
    unsigned store_port;
    bool is_left_out;
  };
  // Of a rank and its children.
  struct Activity {
    std::uint64_t cpu_ticks = 0, page_faults = 0, bytes = 0;
  };
  struct Followed {
    pid_t pid = 0;  // the one that has come furthest
    std::vector<pid_t> pids{};
    StartProgress progress{};
    Activity activity{};
    Nanos first_look = 0, last_look = 0, still_since = 0;
    std::optional<std::vector<Reading>> stack{};
  };

  void scan();
  std::optional<Launched> examine(pid_t pid) const;
  std::map<pid_t, std::vector<pid_t>> ranks_by_first_process();
  // False once it is past the bootstrap.
  bool follow(const std::vector<pid_t>& pids, Followed& rank) const;

  const Settings settings_;
  const IsLeftOut is_left_out_;
  const pid_t ancestor_;
  const Nanos booted_;
  std::map<pid_t, std::uint64_t> scans_;  // that have seen each process
  std::map<pid_t, Launched> launched_;
  std::map<pid_t, Followed> followed_;  // by the first of its processes
};

}  // namespace ringside::cli
