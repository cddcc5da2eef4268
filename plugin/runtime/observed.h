// The callbacks with NVTX and libfabric looking on. NCCL gets these only in a process that uses either.
#pragma once

#include "config.h"
#include "plugin/fabric/ties.h"
#include "plugin/nccl/callbacks.h"
#include "plugin/nvtx/ranges.h"

namespace ringside::nccl {

#ifdef HAVE_NVTX
constexpr bool kHasNvtx = true;
#else
constexpr bool kHasNvtx = false;
#endif

// Set once, before NCCL has the callbacks below.
inline struct Observers { bool nvtx, fabric; } observers;

template <typename Body, int V>
void begin_task_range(CommId comm, Handle task, const Header<V>& header) {
  const TaskRecord from = read_task<Body>(header).task;
  nvtx::begin_task(comm, task, from.function, from.count * std::max(element_bytes(from.datatype), 1U));
}

template <int V>
void begin_range(Capture& capture, CommId comm, Handle event, const Header<V>& header) {
  switch (type_of(header)) {
    case kColl: return begin_task_range<Coll<V>>(comm, event, header);
    case kP2p: return begin_task_range<P2p<V>>(comm, event, header);
    case kCeColl: return begin_task_range<CeColl>(comm, event, header);
    case kProxyStep: return nvtx::begin_step(event, body<ProxyStep>(header).step);
    case kProxyOp: {
      const auto& op = body<ProxyOp>(header);
      const bool own = op.pid == capture.pid;
      if (find_op(capture, event))
        nvtx::begin_op(own ? comm : 0, event, own ? to_handle(header.parent) : 0, op.channel, op.is_send);
      return;
    }
    default: return;
  }
}

inline void mark_state(Handle step, int state, std::optional<std::uint64_t> bytes) {
  switch (state) {
    case kStepSendGpuWait:
    case kStepRecvGpuWait: return nvtx::mark_wait(step, kGpuWait, std::nullopt);
    case kStepSendPeerWait: return nvtx::mark_wait(step, kCreditWait, std::nullopt);
    case kStepRecvWait: return nvtx::mark_wait(step, kWireWait, std::nullopt);
    case kStepSendWait: return nvtx::mark_wait(step, kWireWait, bytes);
    case kStepRecvFlushWait: return nvtx::mark_wait(step, kFlushWait, bytes);
    default: return;
  }
}

inline void follow_posts(Capture& capture, Handle step, int state, std::optional<std::uint64_t> bytes) {
  if (state != kStepSendPeerWait && state != kStepSendWait && state != kStepRecvWait) return;
  ThreadState* thread = current_thread(capture);
  if (!thread) return;
  if (state == kStepSendPeerWait) fabric::begin_step_posts(capture, *thread, step);
  if (state == kStepSendWait && bytes) fabric::tie_sends(capture, *thread, step, *bytes);
  if (state == kStepRecvWait) fabric::tie_receive(capture, *thread, step);
}

template <int V>
Result on_observed_start(void* context, void** handle, const Header<V>* header) noexcept {
  on_start<V>(context, handle, header);
  Capture* capture = current_capture();
  if (!capture || !handle || !*handle) return kSuccess;
  if constexpr (kHasNvtx)
    if (observers.nvtx)
      begin_range(*capture, comm_of(*capture, to_handle(context)), to_handle(*handle), *header);
  if (V >= 4 && observers.fabric && header->type == kProxyStep)
    if (ThreadState* thread = current_thread(*capture))
      fabric::begin_step_posts(*capture, *thread, to_handle(*handle));
  return kSuccess;
}

template <bool EarlyAbi>
Result on_observed_stop(void* handle) noexcept {
  if constexpr (kHasNvtx)
    if (observers.nvtx) nvtx::end(to_handle(handle));
  return on_stop<EarlyAbi>(handle);
}

template <bool EarlyAbi>
Result on_observed_state(void* handle, int state, const void* argument) noexcept {
  on_state<EarlyAbi>(handle, state, argument);
  Capture* capture = current_capture();
  const Handle step = to_handle(handle);
  if (!capture || !find_step(*capture, step)) return kSuccess;
  const bool sized = !EarlyAbi && argument && (state == kStepSendWait || state == kStepRecvFlushWait);
  const auto bytes = sized ? std::optional(*static_cast<const std::uint64_t*>(argument)) : std::nullopt;
  if constexpr (kHasNvtx)
    if (observers.nvtx) mark_state(step, state, bytes);
  if (!EarlyAbi && observers.fabric) follow_posts(*capture, step, state, bytes);
  return kSuccess;
}

template <int V>
void observe(Plugin<V>& plugin) {
  plugin.start_event = on_observed_start<V>;
  plugin.stop_event = on_observed_stop<(V < 4)>;
  plugin.record_state = on_observed_state<(V < 4)>;
}

}  // namespace ringside::nccl
