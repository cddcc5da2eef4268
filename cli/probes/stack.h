#pragma once

#include <sys/types.h>

#include <vector>

#include "common/model/reading.h"

namespace ringside::cli {

struct Stack {
  std::vector<Reading> readings;
  std::string limit;  // why it has no Python frames, though it may run Python
};

// Where each process is, all at once. None is stopped or signalled.
std::vector<Stack> read_stacks(const std::vector<pid_t>& pids);

}  // namespace ringside::cli
