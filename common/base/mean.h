#pragma once

#include <numeric>

namespace ringside {

// There must be one value.
template <typename Values>
double mean_of(const Values& values) {
  return std::reduce(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace ringside
