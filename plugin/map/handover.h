// How a job with no BPF rights gets a BPF map from `ringside agent`.
#pragma once

#include "common/map/store.h"

namespace ringside {

// The agent believes none of it: the kernel says who asks.
struct MapRequest {
  std::uint32_t map_version;
  ringside_process process;
};

// The map's descriptor comes with it, unless there is a refusal.
struct MapGrant {
  char refusal[256];
};

// Asks once. Gives no map if no agent answers, and throws std::runtime_error if one refuses.
StoredMap ask_agent_for_map(const std::string& socket, const ringside_process& process);

}  // namespace ringside
