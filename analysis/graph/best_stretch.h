#pragma once

#include <span>
#include <tuple>

namespace ringside::analysis {

// The stretch whose scores add up to the most, or all if none has a sum above 0.
template <typename T, typename Score>
std::span<const T> best_stretch(std::span<const T> all, Score score) {
  std::span<const T> best = all;
  double best_sum = 0, sum = 0;
  for (std::size_t first = 0, next = 0; next < all.size();) {
    sum += score(all[next++]);
    if (sum > best_sum) std::tie(best, best_sum) = std::pair(all.subspan(first, next - first), sum);
    if (sum <= 0) std::tie(first, sum) = std::pair(next, 0.0);
  }
  return best;
}

}  // namespace ringside::analysis
