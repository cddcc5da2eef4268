// Answers to CUPTI's name with the rig's kernels, in records laid out by CUPTI's own headers. With each it
// invents a compute kernel over its first half.
//   CUPTI_STAND_IN=taken: another tool has subscribed. =other_clock: times are a day off.
//   =busy: only a forced flush gives anything. =kineto: another tool has registered, without subscribing.
//   =strange_buffer: a flush gives back another tool's buffer. =greedy: a flush asks for many, and keeps
//   them.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "../rig/gpu/launch_observer.h"

#pragma GCC visibility push(default)
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#pragma GCC visibility pop

namespace {

using Clock = std::chrono::system_clock;
using Kernel = CUpti_ActivityKernel9;
constexpr const char* kNcclKernel = "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL_Pv";
constexpr std::uint32_t kNcclStream = 7, kComputeStream = 20;

std::mutex mutex;
CUpti_CallbackFunc on_call;
bool launches_enabled, kernels_enabled;
CUpti_BuffersCallbackRequestFunc ask_for_buffer;
CUpti_BuffersCallbackCompleteFunc give_back_buffer;
auto& ended = *new std::vector<Kernel>;
std::uint32_t last_call;

bool is_mode(std::string_view mode) {
  const char* given = std::getenv("CUPTI_STAND_IN");
  return given && mode == given;
}

// The test reads these, to see what was held and for how long.
CUptiResult say(const char* call) {
  std::printf("cupti: %s\n", call);
  std::fflush(stdout);
  return CUPTI_SUCCESS;
}

std::uint32_t launching() {
  const std::lock_guard lock(mutex);
  last_call += 2;
  for (const auto site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    const CUpti_CallbackData call{
        .callbackSite = site, .symbolName = kNcclKernel, .correlationId = last_call};
    if (launches_enabled)
      on_call(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, &call);
  }
  return last_call;
}

void kernel_ended(std::uint32_t launch, Clock::time_point start) {
  const auto stamp = [](Clock::time_point time) {
    return std::chrono::nanoseconds(time.time_since_epoch() +
                                    std::chrono::hours(is_mode("other_clock") ? 24 : 0))
        .count();
  };
  Kernel nccl{};
  nccl.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  nccl.start = stamp(start);
  nccl.end = stamp(Clock::now());
  nccl.streamId = kNcclStream;
  nccl.correlationId = launch;
  nccl.name = kNcclKernel;
  Kernel compute = nccl, other_kind = nccl;
  compute.end = nccl.start + (nccl.end - nccl.start) / 2;
  compute.streamId = kComputeStream;
  compute.correlationId = launch - 1;
  compute.name = "gemm \"fp8\"";
  other_kind.kind = CUPTI_ACTIVITY_KIND_MEMSET;
  const std::lock_guard lock(mutex);
  if (kernels_enabled) ended.insert(ended.end(), {other_kind, compute, nccl});
}

constexpr LaunchObserver kObserver{launching, kernel_ended};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
// For a job that is not on the rig, it is the driver too.
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = 13000, CUDA_SUCCESS; }

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** text) {
  return *text = "an error", CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback, void* /*user*/) {
  const std::lock_guard lock(mutex);
  if (on_call || is_mode("taken")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&on_call);
  on_call = callback;
  if (void* observe = dlsym(RTLD_DEFAULT, "observeLaunches"))
    reinterpret_cast<decltype(&observeLaunches)>(observe)(&kObserver);
  return say("subscribe");
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  const std::lock_guard lock(mutex);
  on_call = nullptr;
  launches_enabled = false;
  return say(kernels_enabled ? "unsubscribe with kernels enabled" : "unsubscribe");
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle /*subscriber*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const std::lock_guard lock(mutex);
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx)
    launches_enabled = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  ask_for_buffer = request;
  give_back_buffer = complete;
  return say("register");
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const std::lock_guard lock(mutex);
  kernels_enabled |= kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const std::lock_guard lock(mutex);
  kernels_enabled &= kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flags) {
  if (!ask_for_buffer) return is_mode("kineto") ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
  if (is_mode("strange_buffer")) {
    static std::array<std::uint8_t, 64> not_from_malloc;
    give_back_buffer(nullptr, 0, not_from_malloc.data(), not_from_malloc.size(), 0);
  }
  for (int count = 0; is_mode("greedy") && count < 1000; ++count) {
    std::uint8_t* buffer = nullptr;
    std::size_t bytes = 0, most_records = 0;
    ask_for_buffer(&buffer, &bytes, &most_records);
    buffer[bytes - 1] = 0;  // as CUPTI before API 27, it does not look
  }
  if (is_mode("busy") && !(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)) return CUPTI_SUCCESS;
  std::unique_lock lock(mutex);
  const std::vector<Kernel> kernels = std::exchange(ended, {});
  lock.unlock();
  for (std::size_t next = 0; next < kernels.size();) {
    std::uint8_t* buffer = nullptr;
    std::size_t bytes = 0, most_records = 0;
    ask_for_buffer(&buffer, &bytes, &most_records);
    const std::size_t count = std::min(kernels.size() - next, bytes / sizeof(Kernel));
    if (count == 0) return CUPTI_ERROR_OUT_OF_MEMORY;
    std::memcpy(buffer, &kernels[next], count * sizeof(Kernel));
    give_back_buffer(nullptr, 0, buffer, bytes, count * sizeof(Kernel));
    next += count;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t used, CUpti_Activity** record) {
  std::uint8_t* next = *record ? reinterpret_cast<std::uint8_t*>(*record) + sizeof(Kernel) : buffer;
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  return *dropped = 0, CUPTI_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
