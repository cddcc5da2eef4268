// The states and stops of everything but a proxy step, and the start of a step that needs care.
#pragma once

#include "capture/steps.h"
#include "nccl/abi.h"

namespace ringside::nccl {

Result start_step_slowly(Capture& capture, Handle op, std::int32_t index, void** handle) noexcept;
Result record_rare_state(Capture& capture, Handle event, int state, const void* argument,
                         bool early_abi) noexcept;

[[gnu::noinline]] inline Result record_other_state(Capture& capture, Handle event, int state,
                                                   const void* argument, bool early_abi) noexcept {
  if (state == kKernelChStop) {
    ThreadState* thread =
        argument && capture.owns(event, HandleType::kKernel) ? current_thread(capture) : nullptr;
    if (thread) Recorder(capture, *thread).report_value(event, *static_cast<const std::uint64_t*>(argument));
  } else if (state == kOpInProgress) {
    if (OpSlot* op = find_op(capture, event)) mark_once(op->begun);
  } else if (state < kOpInProgress || state == kKernelPhaseStop) {
    return record_rare_state(capture, event, state, argument, early_abi);
  }
  return kSuccess;
}

[[gnu::noinline]] inline Result stop_other(Capture& capture, Handle event, bool early_abi) noexcept {
  const HandleType type = handle::type_of(event);
  // A task's stop means only "enqueued", and most host events are not shown.
  const bool silent = type >= HandleType::kCall && type <= HandleType::kTask && !(event & handle::kShown);
  ThreadState* thread = !silent && handle::has_tag(event, capture.tag) ? current_thread(capture) : nullptr;
  if (!thread) return kSuccess;
  if (type == HandleType::kKernel)
    Recorder(capture, *thread).stop_shown(event);
  else if (type == HandleType::kOp)
    Recorder(capture, *thread).stop_op(event, early_abi);
  else if (type == HandleType::kStep)
    capture.losses.stale_handles.add(1);
  else if (event == thread->open_api_group.get() && !(event & handle::kShown))
    thread->open_api_group.set(0);
  else
    Recorder(capture, *thread).stop(event);
  return kSuccess;
}

}  // namespace ringside::nccl
