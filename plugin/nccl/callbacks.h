// The three callbacks that NCCL makes for events. Steps and kernels take a path with no call in it;
// all else leaves by a tail call.
#pragma once

#include "plugin/nccl/adapters.h"
#include "plugin/nccl/states.h"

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
  if (header->type != kProxyStep) {
    ThreadState* thread = type_of(*header) == kKernelCh ? quick_thread(kStartStage) : nullptr;
    if (!thread) return start_event(*capture, to_handle(context), *header, handle);
    *handle = to_pointer(
        start_kernel<true>({*capture, *thread}, *capture, comm_of(*capture, to_handle(context)), *header));
    return kSuccess;
  }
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
  const HandleType type = handle::type_of(event);
  // A task's stop means only "enqueued", and most host events are not shown.
  if (type >= HandleType::kCall && type <= HandleType::kTask && !(event & handle::kShown)) return kSuccess;
  ThreadState* thread = quick_thread(kEndStage);
  if (!thread) [[unlikely]]
    return stop_slowly(*capture, event, EarlyAbi);
  if (StepSlot* step = EarlyAbi ? nullptr : find_step(*capture, event)) {
    const Ticks now = read_cycle_counter();
    step->handle.set(0);
    Recorder(*capture, *thread)
        .publish_step<true>(capture->slots[slot_of(event)].handle.get(), *step, now, now);
  } else if (capture->owns(event, HandleType::kKernel)) {
    Recorder(*capture, *thread).stop_shown<true>(event);
  } else if (event == thread->open_api_group.get() && !(event & handle::kShown)) {
    thread->open_api_group.set(0);
  } else {
    return stop_slowly(*capture, event, EarlyAbi);
  }
  return kSuccess;
}

template <bool EarlyAbi>
Result on_state(void* handle, int state, const void* argument) noexcept {
  // These come right after a start, or just before a stop, and say nothing more.
  if (state == kStepSendGpuWait || state == kStepRecvWait || state == kGroupStartApiStop ||
      state == kGroupEndApiStart)
    return kSuccess;
  Capture* capture = current_capture();
  if (!capture) [[unlikely]]
    return kSuccess;
  const Handle event = to_handle(handle);
  StepSlot* step = find_step(*capture, event);
  if (!step) {
    ThreadState* thread = state == kKernelChStop && argument && capture->owns(event, HandleType::kKernel)
                              ? quick_thread(kEndStage)
                              : nullptr;
    if (!thread || thread->value_owner != 0)
      return record_state_slowly(*capture, event, state, argument, EarlyAbi);
    Recorder(*capture, *thread).report_value(event, *static_cast<const std::uint64_t*>(argument));
    return kSuccess;
  }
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
