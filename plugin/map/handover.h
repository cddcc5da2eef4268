// How a job with no BPF rights gets a BPF map from `ringside agent`.
#pragma once

#include "common/map/store.h"

namespace ringside {

// Asks once. Gives no map if no agent answers, and throws std::runtime_error if one refuses.
StoredMap ask_agent_for_map(const std::string& socket, const ringside_process& process);

}  // namespace ringside
