// Algorithm and bus bandwidth, by the conventions of nccl-tests.
#pragma once

#include <optional>

#include "common/model/event.h"

namespace ringside {

// In GB/s. Each is empty where it cannot be known.
struct Bandwidth {
  std::optional<double> algorithm, bus;
};

// `bytes` is NCCL's count times the element's size; `ranks` is 0 if not known.
Bandwidth bandwidth_of(Name function, std::uint64_t bytes, int ranks, Nanos duration, Flags flags);
// Of a task, or of a group of sends and receives. It counts from the arrival: a proxy's span can begin while
// the GPU still computes.
Bandwidth bandwidth_of(const Event& event, int ranks);

}  // namespace ringside
