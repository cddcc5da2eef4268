// Times each callback on its own. The figures include one read of the clock.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <numeric>

#include "abi.h"

namespace latency {

inline Plugin inner;
inline std::array<std::atomic<long>, 100'000> histogram;  // by nanosecond; the last takes the rest

template <auto Callback, typename... Arguments>
int time_call(Arguments... arguments) {
  const auto before = std::chrono::steady_clock::now();
  const int result = (inner.*Callback)(arguments...);
  const std::size_t nanoseconds = (std::chrono::steady_clock::now() - before) / std::chrono::nanoseconds(1);
  histogram[std::min(nanoseconds, histogram.size() - 1)].fetch_add(1, std::memory_order_relaxed);
  return result;
}

inline Plugin timed(const Plugin& plugin) {
  inner = plugin;
  return {plugin.name,
          plugin.init,
          time_call<&Plugin::start>,
          time_call<&Plugin::stop>,
          time_call<&Plugin::state>,
          plugin.finalize};
}

inline double percentile_ns(double fraction) {
  if (!inner.name) return 0;
  double left = fraction * static_cast<double>(std::accumulate(histogram.begin(), histogram.end(), 0L));
  std::size_t nanoseconds = 0;
  while ((left -= static_cast<double>(histogram[nanoseconds])) > 0) ++nanoseconds;
  return static_cast<double>(nanoseconds);
}

}  // namespace latency
