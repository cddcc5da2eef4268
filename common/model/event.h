// What the collector makes of the records, and what every output reads.
#pragma once

#include <ringside/sample_map.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/model/gpu_timing.h"
#include "common/model/names.h"

namespace ringside {

enum class Kind : std::uint8_t {
  // Operations, which are counted and sampled. A collective, send or receive is a "task".
  kColl = RINGSIDE_KIND_COLL,
  kP2p = RINGSIDE_KIND_P2P,
  kProxyOp = RINGSIDE_KIND_PROXY_OP,
  kProxyStep = RINGSIDE_KIND_PROXY_STEP,
  kKernel = RINGSIDE_KIND_KERNEL,
  kFabric = RINGSIDE_KIND_FABRIC,
  // The sends and receives of one group, together.
  kP2pGroup,
  // Details, which only traces and dumps show.
  kGroupApi,
  kCallApi,
  kPlan,
  kLaunch,
  kProxyCtrl,
  kNetIb,
  kNetSocket,
  kNetOther,
  kKernelPhase,
  kCopySync,
  kCopyBatch,
};
constexpr unsigned kOperationKinds = static_cast<unsigned>(Kind::kFabric) + 1;

constexpr bool is_operation(Kind kind) { return kind <= Kind::kFabric; }
// The others give way first, so that a file that fills up still has the operations they are of.
constexpr bool is_essential(Kind kind) {
  return kind != Kind::kProxyStep && kind != Kind::kFabric && kind <= Kind::kP2pGroup;
}
constexpr bool is_task(Kind kind) { return kind <= Kind::kP2p; }

enum class Source : std::uint8_t {
  kEnqueueOnly = RINGSIDE_SOURCE_ENQUEUE_ONLY,
  kProxy = RINGSIDE_SOURCE_PROXY,
  kGpu = RINGSIDE_SOURCE_GPU,
  kGpuPolled = RINGSIDE_SOURCE_GPU_POLLED,
  kFabric = RINGSIDE_SOURCE_FABRIC,
  kCupti,  // only in traces
};

enum Wait : std::uint8_t {
  kGpuWait = RINGSIDE_WAIT_GPU,
  kCreditWait = RINGSIDE_WAIT_CREDIT,
  kWireWait = RINGSIDE_WAIT_WIRE,
  kFlushWait = RINGSIDE_WAIT_FLUSH,
  kQueueWait = RINGSIDE_WAIT_QUEUE,
  kUnknownWait = RINGSIDE_WAIT_UNKNOWN,
};
constexpr unsigned kTimedWaits = kFlushWait + 1;

// The three waits of a step, in the order in which they come.
constexpr std::array<Wait, 3> waits_of_step(bool is_send) {
  return is_send ? std::array{kGpuWait, kCreditWait, kWireWait} : std::array{kWireWait, kFlushWait, kGpuWait};
}

using Flags = std::uint16_t;
namespace flag {
constexpr Flags kSend = RINGSIDE_FLAG_SEND, kUnfinished = RINGSIDE_FLAG_UNFINISHED,
                kGraph = RINGSIDE_FLAG_GRAPH, kApiOnly = RINGSIDE_FLAG_API_ONLY,
                kCopyEngine = RINGSIDE_FLAG_COPY_ENGINE, kSymmetric = RINGSIDE_FLAG_SYMMETRIC,
                kBadGpuStamps = RINGSIDE_FLAG_BAD_GPU_STAMPS, kPartial = RINGSIDE_FLAG_PARTIAL,
                kForeign = RINGSIDE_FLAG_FOREIGN, kSizeUnknown = RINGSIDE_FLAG_SIZE_UNKNOWN,
                kEndUnseen = RINGSIDE_FLAG_END_UNSEEN, kFailed = RINGSIDE_FLAG_FAILED,
                kRetried = RINGSIDE_FLAG_RETRIED, kSharedKernel = RINGSIDE_FLAG_SHARED_KERNEL;
constexpr Flags kLeftOut = 1 << 15;  // never leaves the process
}  // namespace flag

// Whether it has yet to end, and its end will be seen.
constexpr bool is_open(Flags flags) { return (flags & flag::kUnfinished) && !(flags & flag::kEndUnseen); }
// Whether it has a duration, and that is of the whole of it.
constexpr bool is_timed(Source source, Flags flags) {
  return source != Source::kEnqueueOnly && !(flags & (flag::kUnfinished | flag::kPartial | flag::kEndUnseen));
}

struct FlagName {
  Flags flag;
  std::string_view name;
};
// The flags that outputs show as "name": true.
constexpr std::array<FlagName, 13> kFlagNames{{
    {flag::kUnfinished, "unfinished"},
    {flag::kGraph, "graph"},
    {flag::kApiOnly, "api_only"},
    {flag::kCopyEngine, "copy_engine"},
    {flag::kSymmetric, "symmetric"},
    {flag::kBadGpuStamps, "bad_gpu_stamps"},
    {flag::kPartial, "partial"},
    {flag::kForeign, "foreign"},
    {flag::kSizeUnknown, "size_unknown"},
    {flag::kEndUnseen, "end_unseen"},
    {flag::kFailed, "failed"},
    {flag::kRetried, "retried"},
    {flag::kSharedKernel, "shared_kernel"},
}};

// Numbers this process's communicators from 1. 0 holds what belongs to none of them.
using CommId = std::uint32_t;

struct Communicator {
  CommId id = 0;
  std::uint64_t hash = 0;
  std::string name;
  int rank = -1;
  int ranks = 0;  // 0 before ABI v4, like `nodes`
  int nodes = 0;
  int abi = 0;
  int gpu = -1;
  bool gpu_timing = false;  // when it was made
  GpuTimingState gpu_timing_now{};
  bool captured_graphs = false;
  bool closed = false;
};

// A call of no more bytes is of a scalar, such as a loss.
constexpr std::uint64_t kLargestScalar = 256;

// The bits of Event::task that a trace has: | serial | thread |. A thread's serials follow its launches.
constexpr unsigned kTaskIdBits = 38, kThreadBits = 12;
constexpr std::uint64_t kTaskIdMask = (std::uint64_t{1} << kTaskIdBits) - 1;
constexpr std::uint32_t kMaxThreads = 1 << kThreadBits;
constexpr std::uint32_t thread_of(std::uint64_t task) { return task % kMaxThreads; }

struct TaskFacts {
  std::uint64_t user_tag;
  Nanos data_ready;  // when the GPU first had data to send; 0 if that was not seen
  std::uint32_t training_step;
  Name datatype, algorithm, protocol;
  std::uint8_t channels;
};

struct TransferFacts {
  Nanos queued;          // how long the proxy held the operation before it began
  std::int32_t step;     // a step's index, or how many steps an operation has
  std::int32_t pid;      // whose operation this is
  float pause, overlap;  // of a step, as ringside_summary has them; both in nanoseconds
};

struct GroupFacts {
  std::uint64_t sent_bytes;
  std::uint32_t sends, receives;
  Nanos data_ready;  // as of a task
};

struct FabricFacts {
  std::uint32_t endpoint, retries;
  std::uint32_t link_mbps;  // 0 if the provider does not say
  std::uint32_t posted_bytes;
  std::int32_t step;  // the index of the proxy step that posted it; -1 unless that is certain
  std::uint16_t error;
  Name nic;
};

// Times are CLOCK_MONOTONIC. Children repeat their task's function, seq, replay and origin.
struct Event {
  Kind kind{};
  Source source : 4 {};
  Wait waiting_for : 4 = kUnknownWait;
  Name function{};
  Name label{};  // a kernel variant or phase, a proxy state, a copy engine's strategy, or a libfabric call
  Flags flags = 0;
  std::int16_t channel = -1;
  CommId comm = 0;
  std::int32_t rank = -1;
  std::int32_t peer = -1;
  std::uint32_t replay = 0;
  std::uint64_t task = 0;  // joins children to a task that is yet to be emitted, or to a sibling's; or 0
  std::uint64_t seq = 0;
  Nanos origin = 0;  // when the task was called, which decides the trace that it belongs to
  Nanos start = 0;
  Nanos end = 0;
  std::uint64_t bytes = 0;
  std::array<Nanos, kTimedWaits> waits{};
  union {
    std::array<std::int64_t, 3> values{};  // details
    TaskFacts task_facts;                  // tasks
    TransferFacts transfer;                // proxy operations and steps
    GroupFacts group;
    FabricFacts fabric;
  };

  Nanos duration() const { return end - start; }
  bool has(Flags any) const { return flags & any; }
};

static_assert(sizeof(Event) == 128);

// What the application said about itself, or CUPTI about a kernel.
struct Annotation {
  enum Type : std::uint8_t { kRange, kMark, kTrainingStep, kNcclKernel, kOtherKernel } type{};
  bool unfinished = false;
  int thread = 0;            // or a kernel's stream
  std::uint32_t number = 0;  // a range's depth, the step, or a kernel's device
  Nanos start = 0;
  Nanos end = 0;
  std::string name;
  std::uint64_t task = 0;  // the first of those that a kernel ran, if they are known
  std::uint32_t tasks = 0;
};

class EventSink {
 public:
  virtual void on_event(const Event& event, const Communicator& comm) = 0;
  virtual void on_annotation(const Annotation& annotation) = 0;

 protected:
  ~EventSink() = default;
};

// These take any value, as from a damaged map, and answer "unknown" for those they don't know.
std::string_view category_of(Kind kind);
std::string_view text_of(Source source);
std::string_view text_of(Wait wait);

}  // namespace ringside
