#pragma once

#include <algorithm>
#include <vector>

namespace ringside {

// The least value that `percent` of them do not exceed. It reorders them, and there must be one.
template <typename T>
T percentile(std::vector<T>& values, int percent) {
  const auto place = values.begin() + (std::ssize(values) * percent - 1) / 100;
  std::ranges::nth_element(values, place);
  return *place;
}

template <typename T>
T percentile(std::vector<T>&& values, int percent) {
  return percentile(values, percent);
}

}  // namespace ringside
