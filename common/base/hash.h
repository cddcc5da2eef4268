#pragma once

#include <cstdint>

namespace ringside {

constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// SplitMix64's output function. Ranks must agree on it, even across releases: never change it.
constexpr std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

template <typename... Words>
constexpr std::uint64_t hash_words(Words... words) {
  std::uint64_t hash = 0;
  ((hash = mix(hash + kGoldenRatio + static_cast<std::uint64_t>(words))), ...);
  return hash;
}

}  // namespace ringside
