// CUPTI itself, for as long as this object lives. A process can have one, used by one thread.
#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cupti {

struct KernelRun {
  Nanos start, end;  // Unix times
  std::uint32_t launch, device, stream;
  bool is_nccl;
  std::string name;
};

class Subscription {
 public:
  // Throws std::runtime_error with the reason, for a user.
  explicit Subscription(bool all_kernels);
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription();

  struct Harvest {
    std::vector<KernelRun> kernels;
    std::uint64_t dropped = 0;
  };
  // The kernels that have ended since the last call. With `last`, no more are recorded.
  // Throws std::runtime_error once another tool has begun to record.
  Harvest collect(bool last);

 private:
  [[maybe_unused]] void* subscriber_ = nullptr;
  [[maybe_unused]] bool has_yielded_ = false;
};

}  // namespace ringside::cupti
