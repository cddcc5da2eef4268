// Finds the control sockets of this host's running processes.
#pragma once

#include <memory>
#include <vector>

#include "common/base/local_socket.h"

namespace ringside::cli {

struct Target {
  std::shared_ptr<const Folder> folder;
  std::string socket_name;
  int pid;  // as this process would see it, where that is known
  int rank;
  bool pid_is_ours;  // it is surely of this PID namespace

  // Not valid if the process has died. Throws std::runtime_error if it cannot be reached, or if whoever
  // answers is not that process.
  LocalSocket connect() const;
};

// Those that match, by rank, or all if nothing is asked for. A socket may be that of a process that has died.
// Complains of each folder that cannot be trusted.
std::vector<Target> find_targets(const std::vector<int>& pids, const std::vector<std::string>& jobs);

}  // namespace ringside::cli
