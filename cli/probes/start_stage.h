// How far a rank has come towards its first communicator, by its libraries and its sockets.
#pragma once

#include <sys/types.h>

#include <optional>

#include "common/model/reading.h"

namespace ringside::cli {

struct StartProgress {
  StartStage stage = StartStage::kLaunched;
  std::string address{};  // on which NCCL's bootstrap listens, with its interface
};

// Empty once NCCL's bootstrap is over. PyTorch's store is at that port, if it is not 0.
std::optional<StartProgress> start_progress_of(pid_t pid, unsigned store_port);

}  // namespace ringside::cli
