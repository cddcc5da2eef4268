// The symbols that NCCL and libfabric look up. Every version is exported, so none goes through NCCL's own
// adapters.
#include <cstring>

#include "common/base/text.h"
#include "plugin/base/gpu.h"
#include "plugin/fabric/provider.h"
#include "plugin/runtime/observed.h"
#include "plugin/runtime/runtime.h"

namespace ringside::nccl {
namespace {

constexpr std::size_t kMaxCommNameBytes = 255;

void add_observers(const Settings& settings);

// Always succeeds, with a context: a failed init leaves some NCCL releases in a worse state than none.
template <int V>
Result init(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int ranks, int rank,
            Logger logger) noexcept {
  Handle result = 1;
  try {
    if (!Runtime::running()) set_logger(logger);
    Communicator comm{
        .hash = hash, .rank = rank, .ranks = ranks, .nodes = nodes, .abi = V, .gpu = current_gpu()};
    if (name) comm.name.assign(name, strnlen(name, kMaxCommNameBytes));
    Runtime& runtime = Runtime::get();
    [[maybe_unused]] static const bool once = (add_observers(runtime.settings()), true);
    result = runtime.open_communicator(comm, mask, logger);
    if constexpr (kHasNvtx)
      if (observers.nvtx) nvtx::add_communicator(comm);
  } catch (const std::exception&) {
    if (!Runtime::running()) {
      set_logger(nullptr);
      if (mask) std::atomic_ref(*mask).store(0, std::memory_order_relaxed);
    }
  }
  if (context) *context = to_pointer(result);
  return kSuccess;
}

template <int V>
Result init_without_identity(void** context, int* mask) noexcept {
  return init<V>(context, 0, mask, nullptr, 0, 0, -1, nullptr);
}

Result init_v4(void** context, int* mask, const char* name, std::uint64_t hash, int nodes, int ranks,
               int rank, Logger logger) noexcept {
  return init<4>(context, hash, mask, name, nodes, ranks, rank, logger);
}

Result finalize(void* context) noexcept try {
  if (Runtime* runtime = Runtime::running()) runtime->close_communicator(to_handle(context));
  return kSuccess;
} catch (const std::exception&) {
  return kSuccess;  // the collector will get to it, or has said why it cannot
}

template <int V>
constexpr Plugin<V> plugin(decltype(Plugin<V>::init) init_function) {
  return {"Ringside", init_function, on_start<V>, on_stop<(V < 4)>, on_state<(V < 4)>, finalize};
}

}  // namespace

extern "C" {
RINGSIDE_API constinit Plugin<1> ncclProfiler_v1 = plugin<1>(init_without_identity<1>);
RINGSIDE_API constinit Plugin<2> ncclProfiler_v2 = plugin<2>(init_without_identity<2>);
RINGSIDE_API constinit Plugin<3> ncclProfiler_v3 = plugin<3>(init_without_identity<3>);
RINGSIDE_API constinit Plugin<4> ncclProfiler_v4 = plugin<4>(init_v4);
RINGSIDE_API constinit Plugin<5> ncclProfiler_v5 = plugin<5>(init<5>);
RINGSIDE_API constinit Plugin<6> ncclProfiler_v6 = plugin<6>(init<6>);
RINGSIDE_API constinit Plugin<7> ncclProfiler_v7 = plugin<7>(init<7>);

#ifdef HAVE_LIBFABRIC
// For libringside-fi.so alone.
RINGSIDE_API fi_provider* ringside_fabric_provider() {
  return fabric::hook_provider([]() noexcept {
    try {
      Runtime::get();
    } catch (const std::exception&) {
      // It has said why, and the hook passes every call on.
    }
  });
}
#endif
}

namespace {

// NCCL reads the callbacks only after its first init, so a job that uses neither pays nothing for them.
void add_observers(const Settings& settings) {
  const char* hooks = std::getenv("FI_HOOK");
  observers.fabric = hooks && lower_case(hooks).find("ringside") != std::string::npos;
  if (settings.nvtx != NvtxDomains::kOff) try {
      if constexpr (kHasNvtx)
        nvtx::prepare(settings.nvtx);
      else
        throw std::runtime_error("Ringside was built without NVTX");
      observers.nvtx = true;
    } catch (const std::exception& error) {
      warn(std::string("RINGSIDE_NVTX is ignored: ") + error.what());
    }
  if (!observers.fabric && !observers.nvtx) return;
  std::apply([](auto&... each) { (observe(each), ...); },
             std::tie(ncclProfiler_v1, ncclProfiler_v2, ncclProfiler_v3, ncclProfiler_v4, ncclProfiler_v5,
                      ncclProfiler_v6, ncclProfiler_v7));
}

}  // namespace

}  // namespace ringside::nccl
