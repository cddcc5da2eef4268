// Tells the probes which processes run, from their maps.
#pragma once

#include "cli/probes/probe.h"

namespace ringside::cli {

class Subjects {
 public:
  void take(const analysis::MapReading& reading);
  // Those that were taken since the last call, in order.
  std::vector<Subject> end_round();
  // A rank that has failed stays among them for a while, as its GPU's Xid is read only after its end. Returns
  // whether any has now gone.
  bool let_go_of_failed();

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
  std::vector<std::pair<Subject, Nanos>> failed_;  // and until when
  std::map<analysis::ProcessId, pid_t> pids_;      // 0 for one that is not on this host
};

}  // namespace ringside::cli
