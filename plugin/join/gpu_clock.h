// Maps one GPU's stamps onto host time, and refuses those that cannot be right.
//
// A kernel runs after the host asked for it and before the host hears of it. So each kernel confines
// (host time - GPU time) to an interval. The clock keeps the overlap of them all, widened as time passes
// to allow for drift, and a kernel whose interval misses it is not believed.
#pragma once

#include <optional>

#include "common/base/clock.h"

namespace ringside {

struct KernelSighting {
  std::uint64_t start_stamp = 0, end_stamp = 0;  // the GPU's clock
  Nanos not_before = 0;                          // the host's, like the rest
  Nanos start_seen = 0, end_seen = 0;
};

class GpuClock {
 public:
  // What to add to this kernel's stamps: too much by the polling delay, never too little.
  std::optional<Nanos> accept(const KernelSighting& kernel);
  // For one that was reported long after it ran. The offset moves only as far as it must.
  std::optional<Nanos> accept_old(const KernelSighting& kernel);
  // Of a kernel that was just accepted.
  Nanos latest_start(const KernelSighting& kernel) const {
    return static_cast<Nanos>(kernel.start_stamp) + most_;
  }

 private:
  std::optional<Nanos> offset_;
  Nanos least_ = 0, most_ = 0;
  Nanos accepted_at_ = 0;     // 0 before the first kernel
  Nanos refusing_since_ = 0;  // 0 if the last kernel fitted
};

}  // namespace ringside
