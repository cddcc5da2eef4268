#include "plugin/nccl/states.h"

#include "plugin/capture/steps.h"

namespace ringside::nccl {
namespace {

// The total is left over from earlier operations, and v1 adds a send to it only after reporting it.
void credit_bytes(OpSlot& op, int state, const OpProgress& progress, std::uint32_t lane) {
  const bool sizes_a_step = state == kOpSendTransmitted || state == kOpRecvReceived;
  if (sizes_a_step) op.last_sized_lane.set(lane);
  const std::uint64_t before = op.total_known.get() ? op.total_bytes.get()
                               : sizes_a_step       ? 0
                                                    : progress.total_bytes;
  op.total_known.set(true);
  op.total_bytes.set(progress.total_bytes);
  if (progress.total_bytes <= before) return;
  StepSlot& step = op.steps[op.last_sized_lane.get()];
  step.bytes.set(step.bytes.get() + static_cast<std::uint32_t>(progress.total_bytes - before));
}

// NCCL 2.26 omits the stops of receive steps that finish together.
void publish_steps_below(Capture& capture, OpSlot& op, std::int32_t done) {
  for (StepSlot& step : op.steps) {
    if (step.handle.get() == 0 || step.index.get() >= done) continue;
    mark_once(step.end);
    publish_step(capture, step.handle.get(), step, step.end.get(), step.end.get());
  }
}

// Up to ABI v3 a step's bytes, its wait for credit and sometimes its end are told only on its operation.
void record_early_op_state(Capture& capture, Handle op, int state, const void* argument) {
  OpSlot* slot = find_op(capture, op);
  if (!slot || !argument || state < kOpSendPosted || state > kOpRecvDone) return;
  const auto& progress = *static_cast<const OpProgress*>(argument);
  const std::uint32_t lane = lane_of(static_cast<std::uint32_t>(progress.steps) - 1);
  credit_bytes(*slot, state, progress, lane);
  if (state == kOpSendRemFifoWait) mark_once(slot->steps[lane].first);
  if (state == kOpSendDone || state == kOpRecvDone) publish_steps_below(capture, *slot, progress.steps);
}

void record_step_state(StepSlot& step, int state, const void* argument) {
  if (state == kStepSendWait || state == kStepRecvFlushWait) note_bytes(step, argument);
  if (state == kStepSendPeerWait || state == kStepRecvFlushWait) mark_once(step.first);
  if (state == kStepSendWait || state == kStepRecvGpuWait) mark_once(step.second);
}

void record_detail_state(Capture& capture, Handle event, int state, const void* argument) {
  const bool stamps = argument && ((state == kKernelChStop && capture.owns(event, HandleType::kKernel)) ||
                                   (state == kKernelPhaseStop && capture.owns(event, HandleType::kDetail)));
  const bool controls =
      state >= kCtrlIdle && state <= kCtrlAppendEnd && capture.owns(event, HandleType::kProxyCtrl);
  ThreadState* thread = stamps || controls ? current_thread(capture) : nullptr;
  if (!thread) return;
  Recorder recorder(capture, *thread);
  if (stamps) return recorder.report_value(event, *static_cast<const std::uint64_t*>(argument));
  recorder.report_ctrl_state(event, name_from_code(state - kCtrlIdle, Name::kIdle, Name::kAppendEnd));
  if (state == kCtrlAppendEnd && argument)
    recorder.report_ctrl_value(event, *static_cast<const std::int32_t*>(argument));
}

Handle op_in_slot(Capture& capture, Handle op) {
  ThreadState* thread = capture.owns(op, HandleType::kTicket) ? current_thread(capture) : nullptr;
  return thread ? Recorder(capture, *thread).op_of_ticket(op) : op;
}

}  // namespace

Result start_step_slowly(Capture& capture, Handle op, std::int32_t index, void** handle) noexcept {
  *handle = nullptr;
  op = op_in_slot(capture, op);
  OpSlot* parent = find_op(capture, op);
  if (!parent) {
    capture.losses.no_parent.add(1);
    return kSuccess;
  }
  StepSlot& slot = parent->steps[lane_of(static_cast<std::uint32_t>(index))];
  // NCCL starts a receive again each time that the transport declines it. That is still one step.
  const bool restarted = slot.index.get() == index && slot.first.get() == 0 && slot.end.get() == 0;
  if (const Handle old = slot.handle.get(); old != 0 && !restarted)
    publish_step(capture, old, slot, read_ticks(), slot.end.get());
  parent->clock.get()->forget();
  *handle = reinterpret_cast<void*>(start_step(capture, op, index));
  return kSuccess;
}

Result record_state_slowly(Capture& capture, Handle event, int state, const void* argument,
                           bool early_abi) noexcept {
  if (StepSlot* step = find_step(capture, event))
    record_step_state(*step, state, early_abi ? nullptr : argument);
  else if (early_abi && state <= kOpRecvDone)
    record_early_op_state(capture, event, state, argument);
  else if (state != kOpInProgress)
    record_detail_state(capture, event, state, argument);
  else if (OpSlot* op = find_op(capture, op_in_slot(capture, event)))
    mark_once(op->begun);
  return kSuccess;
}

Result stop_slowly(Capture& capture, Handle event, bool early_abi) noexcept {
  if (StepSlot* step = find_step(capture, event)) {
    mark_once(step->end);
    capture.slots[slot_of(event)].clock.get()->forget();
    // Up to v3 its bytes may be yet to come.
    if (!early_abi) publish_step(capture, event, *step, step->end.get(), step->end.get());
  } else if (capture.owns(event, HandleType::kStep)) {
    capture.losses.stale_handles.add(1);
  } else if (ThreadState* thread = handle::has_tag(event, capture.tag) ? current_thread(capture) : nullptr) {
    Recorder recorder(capture, *thread);
    const HandleType type = handle::type_of(event);
    if (type == HandleType::kOp || type == HandleType::kTicket) {
      recorder.stop_op(event, early_abi);
    } else {
      recorder.stop(event);
      if (type == HandleType::kApiGroup && capture.gpu_timing.is_due()) capture.gpu_timing.end(nullptr);
    }
  }
  return kSuccess;
}

}  // namespace ringside::nccl
