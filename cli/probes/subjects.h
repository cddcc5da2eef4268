// Tells the probes which processes run, from their maps.
#pragma once

#include "cli/probes/probe.h"

namespace ringside::cli {

class Subjects {
 public:
  void take(const analysis::MapReading& reading);
  // Those that were taken since the last call, in order.
  std::vector<Subject> end_round();

 private:
  struct Running {
    Subject subject;
    std::string host;
    std::vector<ringside_communicator> communicators;
    std::uint64_t stuck_in = 0;  // the communicator of an operation that has long been open
    bool has_open_work = false;
  };

  void choose_for_stacks();

  std::vector<Running> running_;
  std::map<analysis::ProcessId, pid_t> pids_;  // 0 for one that is not on this host
};

}  // namespace ringside::cli
