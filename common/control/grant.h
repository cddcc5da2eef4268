// What a job with no BPF rights and `ringside agent` say to each other.
#pragma once

#include <ringside/sample_map.h>

#include <cstdint>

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

}  // namespace ringside
