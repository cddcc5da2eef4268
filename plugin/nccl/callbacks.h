// The three callbacks that NCCL makes for events. Whatever is not a proxy step leaves by a tail call, so
// that a step saves few registers.
#pragma once

#include "nccl/adapters.h"
#include "nccl/states.h"

namespace ringside::nccl {

template <int V>
Result on_start(void* context, void** handle, const Header<V>* header) noexcept {
  if (!handle) [[unlikely]]
    return kSuccess;
  Capture* capture = current_capture();
  if (!capture || !header) [[unlikely]] {
    *handle = nullptr;
    return kSuccess;
  }
  if (header->type != kProxyStep)
    return (type_of(*header) == kKernelCh ? start_kernel<V> : start_event<V>)(*capture, to_handle(context),
                                                                              *header, handle);
  const Handle op = to_handle(header->parent);
  const std::int32_t index = body<ProxyStep>(*header).step;
  if (!step_can_start(*capture, op, index)) [[unlikely]]
    return start_step_slowly(*capture, op, index, handle);
  *handle = to_pointer(start_step(*capture, op, index));
  return kSuccess;
}

template <bool EarlyAbi>
Result on_stop(void* handle) noexcept {
  Capture* capture = current_capture();
  if (!capture) [[unlikely]]
    return kSuccess;
  const Handle event = to_handle(handle);
  StepSlot* step = find_step(*capture, event);
  if (!step) return stop_other(*capture, event, EarlyAbi);
  if constexpr (EarlyAbi) {
    mark_once(step->end);  // its bytes may be yet to come
  } else {
    const Ticks now = read_ticks();
    publish_step(*capture, event, *step, now, now);
  }
  return kSuccess;
}

template <bool EarlyAbi>
Result on_state(void* handle, int state, const void* argument) noexcept {
  // These come at once after a step's start, and say nothing more.
  if (state == kStepSendGpuWait || state == kStepRecvWait) return kSuccess;
  Capture* capture = current_capture();
  if (!capture) [[unlikely]]
    return kSuccess;
  const Handle event = to_handle(handle);
  StepSlot* step = find_step(*capture, event);
  if (!step) [[unlikely]]
    return record_other_state(*capture, event, state, argument, EarlyAbi);
  // At other states the size is left over from another step.
  if (!EarlyAbi && (state == kStepSendWait || state == kStepRecvFlushWait) && argument)
    step->bytes.set(static_cast<std::uint32_t>(*static_cast<const std::uint64_t*>(argument)));
  // The first time counts: kStepSendPeerWait comes again on every poll.
  if (state == kStepSendPeerWait || state == kStepRecvFlushWait)
    mark_once(step->first);
  else if (state == kStepSendWait || state == kStepRecvGpuWait)
    mark_once(step->second);
  return kSuccess;
}

}  // namespace ringside::nccl
