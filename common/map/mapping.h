#pragma once

#include <sys/mman.h>

#include <memory>

#include "common/base/descriptor.h"

namespace ringside {

struct Unmapper {
  std::size_t bytes = 0;
  void operator()(void* address) const { munmap(address, bytes); }
};
using Mapping = std::unique_ptr<void, Unmapper>;

inline Mapping map_shared(const Descriptor& file, std::size_t bytes, int protection) {
  void* address = mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) throw_error(errno, "cannot map the sample map");
  return {address, {bytes}};
}

}  // namespace ringside
