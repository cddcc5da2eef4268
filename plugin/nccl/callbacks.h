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
  if (!kCycleCounterIsSteady || !step_can_start(*capture, op, index)) [[unlikely]]
    return start_step_slowly(*capture, op, index, handle);
  *handle = to_pointer(start_step<(V >= 4)>(*capture, op, index));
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
    OpSlot& op = capture->slots[slot_of(event)];
    const Ticks now = thread->clock.read();
    op.last_step_end.set(now);
    step->handle.set(0);
    Recorder(*capture, *thread).publish_step<true>(op.handle.get(), *step, now, now);
  } else if (capture->owns(event, HandleType::kKernel)) {
    Recorder(*capture, *thread).stop_shown<true>(event);
  } else if (event == thread->open_api_group.get() && !(event & handle::kShown) &&
             !capture->gpu_timing.is_due()) {
    thread->open_api_group.set(0);
  } else {
    return stop_slowly(*capture, event, EarlyAbi);
  }
  return kSuccess;
}

// The first time counts: kStepSendPeerWait comes again whenever the transport declines.
[[gnu::always_inline]] inline void end_first_wait(StepSlot& step, StepClock& clock) {
  if (step.first.get() == 0) [[likely]] {
    step.first.set(clock.read());
  } else {
    clock.forget();
  }
}

[[gnu::always_inline]] inline void end_second_wait(StepSlot& step, StepClock& clock, StepClock::Gap gap) {
  if (step.second.get() != 0) [[unlikely]]
    return;
  step.second.set(clock.last() == step.first.get() ? clock.reuse_or_read(gap) : clock.read());
}

[[gnu::noinline]] inline Result on_other_state(Handle event, int state, const void* argument,
                                               Capture& capture) noexcept {
  if (OpSlot* op = state == kOpInProgress ? find_op(capture, event) : nullptr) {
    if (op->begun.get() == 0) op->begun.set(op->clock.get()->read());
    return kSuccess;
  }
  ThreadState* thread = state == kKernelChStop && argument && capture.owns(event, HandleType::kKernel)
                            ? quick_thread(kEndStage)
                            : nullptr;
  if (!thread || thread->value_owner != 0)
    return record_state_slowly(capture, event, state, argument, /*early_abi=*/false);
  Recorder(capture, *thread).report_value(event, *static_cast<const std::uint64_t*>(argument));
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
  if (EarlyAbi || !kCycleCounterIsSteady) [[unlikely]]
    return record_state_slowly(*capture, event, state, argument, EarlyAbi);
  StepSlot* step = find_step(*capture, event);
  if (!step) return on_other_state(event, state, argument, *capture);
  StepClock& clock = *capture->slots[slot_of(event)].clock.get();
  // Where no size is taken, it is left over from another step.
  if (state == kStepSendPeerWait) {
    end_first_wait(*step, clock);
  } else if (state == kStepSendWait) {
    note_bytes(*step, argument);
    end_second_wait(*step, clock, StepClock::kOfSend);
  } else if (state == kStepRecvFlushWait) {
    note_bytes(*step, argument);
    end_first_wait(*step, clock);
  } else if (state == kStepRecvGpuWait) {
    // Whether a flush is needed differs from one operation to the next.
    if (step->index.get() == 0) clock.check_next(StepClock::kOfFlush);
    end_second_wait(*step, clock, StepClock::kOfFlush);
  }
  return kSuccess;
}

}  // namespace ringside::nccl
