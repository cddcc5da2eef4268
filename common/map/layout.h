// Where the parts of a map are, which depends on how much it holds.
#pragma once

#include <ringside/sample_map.h>

#include <cstddef>
#include <cstdint>

namespace ringside {

// How many of each a map holds.
struct Capacity {
  std::uint32_t samples = 0, summaries = 0;
};
// With the rest, that is as much as a BPF map can hold.
constexpr Capacity kFullCapacity{RINGSIDE_MAP_SAMPLES, 11264};

constexpr std::size_t summaries_offset(std::uint32_t sample_capacity) {
  return offsetof(ringside_map, samples) + sample_capacity * sizeof(ringside_sample);
}

constexpr std::size_t environment_offset(std::uint32_t sample_capacity, std::uint32_t summary_capacity) {
  return summaries_offset(sample_capacity) + offsetof(ringside_summaries, records) +
         summary_capacity * sizeof(ringside_summary);
}

constexpr std::size_t digests_offset(Capacity capacity) {
  return environment_offset(capacity.samples, capacity.summaries) + sizeof(ringside_environment);
}

constexpr std::size_t ending_offset(Capacity capacity) {
  return digests_offset(capacity) + sizeof(ringside_digests);
}

constexpr std::size_t map_bytes(Capacity capacity, std::uint32_t version = RINGSIDE_MAP_VERSION) {
  if (capacity.summaries == 0) return summaries_offset(capacity.samples);
  if (version < 3) return digests_offset(capacity);
  return ending_offset(capacity) + (version >= 4 ? sizeof(ringside_ending) : 0);
}

}  // namespace ringside
