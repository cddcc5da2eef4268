// Algorithm and bus bandwidth, by the conventions of nccl-tests.
#pragma once

#include <optional>
#include <string_view>

#include "common/model/event.h"

namespace ringside {

// In GB/s. Each is empty where it cannot be known.
struct Bandwidth {
  std::optional<double> algorithm, bus;
};

// `bytes` is NCCL's count times the element's size; `ranks` is 0 if not known.
Bandwidth bandwidth_of(std::string_view function, std::uint64_t bytes, int ranks, Nanos duration,
                       Flags flags);

}  // namespace ringside
