#include "plugin/cupti/subscription.h"

#include <stdexcept>

#include "config.h"

#ifdef HAVE_CUPTI
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <ringside/ringside.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "plugin/capture/current.h"
#include "plugin/capture/recorder.h"

namespace ringside::cupti {
namespace {

// The fields that are read have had the same places since CUDA 9.
using KernelRecord = CUpti_ActivityKernel9;

constexpr std::size_t kBufferBytes = 512 << 10, kSmallBufferBytes = 16 << 10, kMaxBuffers = 16,
                      kMostBuffersEver = 512, kMaxKernelsHeld = 32768;
constexpr const char* kTaken = "another tool has it, such as torch.profiler or Nsight";
constexpr int kOldestCuda = 12, kNewestCuda = 13;
constexpr auto kLaunches =
    std::to_array({CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
                   CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz});

// CUPTI 13.2 overflows its stack if it cannot use the driver, so that is made sure of first. This does not
// initialise CUDA, after which a job could not fork.
int cuda_version_of_working_driver() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (!driver) throw std::runtime_error("there is no GPU driver");
  const auto ask = [driver](const char* name) {
    const auto function = reinterpret_cast<int (*)(int*)>(dlsym(driver, name));
    int answer = 0;
    return function && function(&answer) == 0 ? answer : 0;
  };
  if (ask("cuDeviceGetCount") == 0)
    throw std::runtime_error("there is no GPU, or the job has not used CUDA yet");
  return ask("cuDriverGetVersion") / 1000;
}

// A second copy beside the job's own would not see its subscriber. It stays loaded, as the driver keeps
// pointers into it.
void* open_library() {
  const int newest = std::min(cuda_version_of_working_driver(), kNewestCuda);
  for (const int already_loaded : {RTLD_NOLOAD, 0})
    for (int major = newest; major >= kOldestCuda; --major)
      if (void* library = dlopen(("libcupti.so." + std::to_string(major)).c_str(),
                                 RTLD_NOW | RTLD_LOCAL | already_loaded))
        return library;
  throw std::runtime_error("the loader's path has no libcupti.so.12 or .13 that suits the driver");
}

struct Library {
  void* library = open_library();

  void* find(const char* name) const {
    if (void* function = dlsym(library, name)) return function;
    throw std::runtime_error(std::string("this libcupti has no ") + name);
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
  FUNCTION(cuptiGetResultString);
  FUNCTION(cuptiSubscribe);
  FUNCTION(cuptiUnsubscribe);
  FUNCTION(cuptiEnableCallback);
  FUNCTION(cuptiActivityRegisterCallbacks);
  FUNCTION(cuptiActivityEnable);
  FUNCTION(cuptiActivityDisable);
  FUNCTION(cuptiActivityFlushAll);
  FUNCTION(cuptiActivityGetNextRecord);
  FUNCTION(cuptiActivityGetNumDroppedRecords);
#undef FUNCTION
  // From CUPTI 13.2. Older headers do not declare it.
  using GetEnabledKinds = CUptiResult (*)(CUpti_SubscriberHandle, CUpti_ActivityKind*, std::uint32_t*,
                                          std::uint32_t*);
  GetEnabledKinds get_enabled_kinds =
      reinterpret_cast<GetEnabledKinds>(dlsym(library, "cuptiActivityGetEnabledKinds"));

  // 0 if it cannot say.
  std::uint32_t kinds_enabled() const {
    std::uint32_t count = 0;
    return get_enabled_kinds && get_enabled_kinds(nullptr, nullptr, nullptr, &count) == CUPTI_SUCCESS ? count
                                                                                                      : 0;
  }

  void check(CUptiResult result) const {
    if (result == CUPTI_SUCCESS) return;
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) throw std::runtime_error(kTaken);
    const char* name = "an unknown error";
    cuptiGetResultString(result, &name);
    throw std::runtime_error(std::string("it answers ") + name);
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

// CUPTI's buffer callbacks belong to the process and cannot be taken back, so this outlives subscriptions.
struct Inbox {
  std::mutex mutex;
  bool is_open = false, all_kernels = false;
  bool has_registered = false, has_seen_other_tool = false;
  // Whoever registered last gets every tool's buffers back, so some of ours never return.
  std::set<std::uint8_t*> own_buffers;
  std::size_t buffers_out_at_open = 0;
  Subscription::Harvest harvest;
};
Inbox& inbox() {
  static auto* const only = new Inbox;
  return *only;
}

// Kineto records without subscribing, so CUPTI does not refuse us for it. PyTorch may be loaded at any time,
// and our handle then keeps it loaded.
bool pytorch_is_profiling() {
  static std::atomic<void*> ask;
  if (void* torch = ask ? nullptr : dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD))
    ask = dlsym(torch, "_ZN5torch8autograd8profiler29isProfilerEnabledInMainThreadEv");
  return ask && reinterpret_cast<bool (*)()>(ask.load())();
}

bool other_tool_is_there() {
  if (pytorch_is_profiling()) return true;
  if (library().get_enabled_kinds) return library().kinds_enabled() > 0;
  // A flush is refused until someone has registered for buffers.
  return !inbox().has_registered && library().cuptiActivityFlushAll(0) == CUPTI_SUCCESS;
}

bool other_tool_has_come() {
  if (pytorch_is_profiling() || library().kinds_enabled() > 1) return true;
  const std::lock_guard lock(inbox().mutex);
  return inbox().has_seen_other_tool;
}

bool holds_too_many_buffers(const Inbox& box) {
  return box.own_buffers.size() >= box.buffers_out_at_open + kMaxBuffers;
}

bool is_nccl_kernel(const char* name) {
  return name && (std::strstr(name, "ncclDevKernel") || std::strstr(name, "ncclKernel") ||
                  std::strstr(name, "ncclSym"));
}

std::string readable(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                     std::free);
  return std::string(std::string_view(plain ? plain.get() : name).substr(0, RINGSIDE_MAX_NAME_BYTES));
}

// NCCL reports a kernel's collectives right after launching it, on the same thread.
void CUPTIAPI on_launch(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId /*id*/,
                        const void* data) noexcept {
  const auto* call = static_cast<const CUpti_CallbackData*>(data);
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || call->callbackSite != CUPTI_API_ENTER ||
      !is_nccl_kernel(call->symbolName))
    return;
  Capture* capture = current_capture();
  if (ThreadState* thread = capture ? current_thread(*capture) : nullptr)
    Recorder(*capture, *thread).note_launch(call->correlationId);
}

// Declining can crash CUPTI before API 27. So past the limit it gets small ones, until collect() stops it.
void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) noexcept {
  const std::lock_guard lock(inbox().mutex);
  const std::size_t wanted = holds_too_many_buffers(inbox()) ? kSmallBufferBytes : kBufferBytes;
  *buffer = static_cast<std::uint8_t*>(std::malloc(wanted));
  *bytes = *buffer ? wanted : 0;
  *most_records = 0;
  try {
    if (*buffer) inbox().own_buffers.insert(*buffer);
  } catch (const std::bad_alloc&) {
    // It will pass for another tool's.
  }
}

void keep_kernel(const KernelRecord& kernel, Inbox& into) noexcept try {
  const bool is_nccl = is_nccl_kernel(kernel.name);
  if (!into.is_open || (!is_nccl && !into.all_kernels)) return;
  if (into.harvest.kernels.size() == kMaxKernelsHeld) return void(++into.harvest.dropped);
  into.harvest.kernels.push_back({static_cast<Nanos>(kernel.start), static_cast<Nanos>(kernel.end),
                                  kernel.correlationId, kernel.deviceId, kernel.streamId, is_nccl,
                                  readable(kernel.name ? kernel.name : "kernel")});
} catch (const std::bad_alloc&) {
  ++into.harvest.dropped;
}

void CUPTIAPI take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t used) noexcept {
  std::size_t dropped = 0;
  library().cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  const std::lock_guard lock(inbox().mutex);
  inbox().harvest.dropped += dropped;
  if (inbox().own_buffers.erase(buffer) == 0) {
    inbox().has_seen_other_tool |= buffer != nullptr;
    return;
  }
  for (CUpti_Activity* record = nullptr;
       used > 0 && library().cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;)
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      keep_kernel(*reinterpret_cast<const KernelRecord*>(record), inbox());
  std::free(buffer);
}

void open_inbox(bool is_open, bool all_kernels) {
  const std::lock_guard lock(inbox().mutex);
  inbox().is_open = is_open;
  inbox().all_kernels = all_kernels;
  inbox().harvest = {};
  inbox().has_seen_other_tool = false;
  inbox().buffers_out_at_open = inbox().own_buffers.size();
}

}  // namespace

// Subscribing comes first: it fails if another tool is there, before anything of that tool's is changed.
Subscription::Subscription(bool all_kernels) {
  const Library& calls = library();
  CUpti_SubscriberHandle subscriber = nullptr;
  calls.check(calls.cuptiSubscribe(&subscriber, on_launch, nullptr));
  std::unique_ptr<CUpti_Subscriber_st, decltype(calls.cuptiUnsubscribe)> on_failure(subscriber,
                                                                                    calls.cuptiUnsubscribe);
  if (other_tool_is_there()) throw std::runtime_error(kTaken);
  open_inbox(true, all_kernels);
  for (const auto launch : kLaunches)
    calls.check(calls.cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, launch));
  calls.check(calls.cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
  inbox().has_registered = true;
  calls.check(calls.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  subscriber_ = on_failure.release();
}

// No cuptiFinalize, which is unsafe while other threads use CUDA.
Subscription::~Subscription() {
  if (!has_yielded_) library().cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  library().cuptiUnsubscribe(static_cast<CUpti_SubscriberHandle>(subscriber_));
  open_inbox(false, false);
}

// A forced flush also gives up the kernels that are still running, with no times.
Subscription::Harvest Subscription::collect(bool last) {
  // The kernels' records are that tool's from now on, so they stay enabled.
  has_yielded_ = other_tool_has_come();
  if (has_yielded_) throw std::runtime_error(kTaken);
  if (last) library().cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  library().cuptiActivityFlushAll(last ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
  const std::lock_guard lock(inbox().mutex);
  if (!last && inbox().own_buffers.size() > inbox().buffers_out_at_open + kMostBuffersEver)
    throw std::runtime_error("it keeps taking buffers, and gives none back");
  return std::exchange(inbox().harvest, {});
}

}  // namespace ringside::cupti

#else

namespace ringside::cupti {

Subscription::Subscription(bool /*all_kernels*/) {
  throw std::runtime_error("Ringside was built without it");
}
Subscription::~Subscription() = default;
Subscription::Harvest Subscription::collect(bool /*last*/) { return {}; }

}  // namespace ringside::cupti

#endif
