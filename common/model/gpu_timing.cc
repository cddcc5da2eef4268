#include "common/model/gpu_timing.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <array>

namespace ringside {
namespace {

struct GpuTimingWords {
  std::string_view name, why_off;
};

constexpr std::array<GpuTimingWords, 8> kGpuTimingWords{{
    {"unknown", ""},
    {"on", ""},
    {"setting", "RINGSIDE_GPU_TIMING is off"},
    {"old_nccl", "NCCL is older than 2.28"},
    {"small_shm", "/dev/shm has under 560 MiB free for each communicator"},
    {"cuda_graphs", "the job captures CUDA graphs"},
    {"call_rate", "over 1,000 launches a second would make it cost more than 0.5%"},
    {"lost_count", "NCCL's stamps lost step with its operations"},
}};

}  // namespace

std::uint64_t free_shm_bytes() {
  struct statvfs shm {};
  // A tmpfs with no limit has no blocks.
  if (statvfs("/dev/shm", &shm) != 0 || shm.f_blocks == 0) return UINT64_MAX;
  return std::uint64_t{shm.f_bavail} * shm.f_frsize;
}

GpuTimingState gpu_timing_from(std::uint8_t stored) {
  return stored < kGpuTimingWords.size() ? GpuTimingState{stored} : GpuTimingState::kUnknown;
}

GpuTimingState gpu_timing_named(std::string_view name) {
  return gpu_timing_from(std::ranges::find(kGpuTimingWords, name, &GpuTimingWords::name) -
                         kGpuTimingWords.begin());
}

std::string_view name_of(GpuTimingState state) { return kGpuTimingWords[static_cast<unsigned>(state)].name; }

std::string_view why_off(GpuTimingState state) {
  return kGpuTimingWords[static_cast<unsigned>(state)].why_off;
}

}  // namespace ringside
