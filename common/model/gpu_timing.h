// Whether NCCL's GPU stamps are in use, or why not. See docs/durations.md.
#pragma once

#include <ringside/sample_map.h>

#include <cstdint>
#include <string_view>

namespace ringside {

enum class GpuTimingState : std::uint8_t {
  kUnknown = RINGSIDE_GPU_TIMING_UNKNOWN,
  kOn = RINGSIDE_GPU_TIMING_ON,
  kSetting = RINGSIDE_GPU_TIMING_OFF_BY_SETTING,
  kOldNccl = RINGSIDE_GPU_TIMING_OFF_OLD_NCCL,
  kSmallShm = RINGSIDE_GPU_TIMING_OFF_SMALL_SHM,
  kGraphs = RINGSIDE_GPU_TIMING_OFF_GRAPHS,
  kCallRate = RINGSIDE_GPU_TIMING_OFF_CALL_RATE,
  kLostCount = RINGSIDE_GPU_TIMING_OFF_LOST_COUNT,
};

constexpr bool is_off(GpuTimingState state) { return state > GpuTimingState::kOn; }

// At about 5 microseconds each, this many launches a second cost 0.5%.
constexpr int kMostStampedLaunchesPerSecond = 1000;

// Up to NCCL 2.30 stamps need a proxy, whose pool takes 34 MiB of /dev/shm for each rank of a communicator.
// This is for eight ranks, and leaves as much again to the job.
constexpr std::uint64_t kShmForEachCommunicator = 560 << 20;
// As much as there can be if that is not known.
std::uint64_t free_shm_bytes();

// These take any value, as from a damaged map.
GpuTimingState gpu_timing_from(std::uint8_t stored);
GpuTimingState gpu_timing_named(std::string_view name);
std::string_view name_of(GpuTimingState state);
// Goes on from "GPU timing is off, because ".
std::string_view why_off(GpuTimingState state);

}  // namespace ringside
