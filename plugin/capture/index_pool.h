#pragma once

#include <array>
#include <cstdint>

#include "plugin/base/relaxed.h"

namespace ringside {

constexpr std::uint32_t kNoIndex = ~std::uint32_t{0};

// Lends the numbers below `Capacity` to any thread, with no lock. The last one given back goes out
// first, so whatever they index stays warm and is touched only as far as it is needed.
// All zeroes is the empty state.
template <std::uint32_t Capacity>
class alignas(128) IndexPool {
 public:
  // kNoIndex if all are out.
  std::uint32_t take() {
    // Acquire: the taker sees all that the giver did with the item.
    std::uint64_t top = top_.ordered().load(std::memory_order_acquire);
    while (const auto above_index = static_cast<std::uint32_t>(top)) {
      const std::uint64_t next = next_version(top) | below_[above_index - 1].get();
      if (top_.ordered().compare_exchange_weak(top, next, std::memory_order_acquire))
        return lent(above_index - 1);
    }
    for (std::uint32_t fresh = fresh_.get(); fresh < Capacity;)
      if (fresh_.ordered().compare_exchange_weak(fresh, fresh + 1, std::memory_order_relaxed))
        return lent(fresh);
    return kNoIndex;
  }

  void give(std::uint32_t index) {
    std::uint64_t top = top_.get();
    do {
      below_[index].set(static_cast<std::uint32_t>(top));
    } while (!top_.ordered().compare_exchange_weak(top, next_version(top) | (index + 1),
                                                   std::memory_order_release, std::memory_order_relaxed));
    in_use_.add(-1);
  }

  std::int32_t in_use() const { return in_use_.get(); }
  // Every index that was ever lent is below this.
  std::uint32_t high_water() const { return fresh_.get(); }

 private:
  // The version keeps a slow taker from mistaking a changed stack for the one that it read.
  static std::uint64_t next_version(std::uint64_t top) { return ((top >> 32) + 1) << 32; }

  std::uint32_t lent(std::uint32_t index) {
    in_use_.add(1);
    return index;
  }

  Relaxed<std::uint64_t> top_;  // version, then 1 + the index on top
  Relaxed<std::uint32_t> fresh_;
  Relaxed<std::int32_t> in_use_;
  std::array<Relaxed<std::uint32_t>, Capacity> below_;
};

}  // namespace ringside
