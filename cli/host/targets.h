// Finds the control sockets of this host's running processes.
#pragma once

#include "cli/commands.h"
#include "common/control/protocol.h"

namespace ringside::cli {

struct Target {
  std::string socket;
  int pid;  // as this process would see it, where that is known
  int rank;
};

// Those that match, by rank, or all if nothing is asked for. A socket may be that of a process that has died.
std::vector<Target> find_targets(const TriggerOptions& options);

}  // namespace ringside::cli
