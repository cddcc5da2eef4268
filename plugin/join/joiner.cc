#include "plugin/join/joiner.h"

namespace ringside {

void Joiner::on_other_record(const Record& record) {
  using enum RecordType;
  const bool of_kernel = handle::type_of(record.handle) == HandleType::kKernel;
  switch (record.type) {
    case kOpStart: return transfers_.on_start(record);
    case kOpEnd: return transfers_.on_end(record);
    case kCall: return tasks_.on_call(record);
    case kTask: return tasks_.on_task(record);
    case kTaskExtras: return tasks_.on_extras(record);
    case kKernelStart: return kernels_.on_start(record);
    case kDetailStart: return details_.on_start(record);
    case kValue: return of_kernel ? kernels_.on_end_stamp(record) : details_.on_value(record);
    case kStop:
      if (record.value != 0) of_kernel ? kernels_.on_end_stamp(record) : details_.on_value(record);
      return of_kernel ? kernels_.on_stop(record) : details_.on_stop(record);
    case kFabricPost: return fabric_.on_post(record);
    case kFabricTie: return fabric_.on_tie(record);
    case kFabricCompletion: return fabric_.on_completion(record);
    case kFabricClose: return fabric_.on_close(record);
    case kStep:
    case kLaunch: return;  // only a trace wants a launch
    case kCommIdentity:
      if (Communicator& info = context_.comms[record.comm].info; info.id != 0) {
        info.hash = record.identity.hash;
        info.rank = record.identity.rank;
      }
      return;
    case kText:
    case kRangePush:
    case kRangePop:
    case kMark:
    case kGcPause:
    case kTrainingStep: return annotations_.on_record(record);
  }
}

void Joiner::advance(Nanos now) {
  if (now < next_sweep_ && !tasks_.over_capacity()) return;
  next_sweep_ = now + kQuietWhenComplete;
  if (const GpuTimingSwitch& timing = context_.capture.gpu_timing; timing.ended_at.get() != 0)
    context_.comms.note_end_of_gpu_timing(timing.reason.get());
  transfers_.sweep(now);
  kernels_.sweep(now);
  fabric_.sweep(now);
  tasks_.retire_quiet(now, hurry_);
}

void Joiner::abandon(Nanos now, std::optional<CommId> comm) {
  transfers_.abandon(now, comm);
  kernels_.abandon(now, comm);
  if (!comm) fabric_.abandon(now);
  tasks_.retire_all(now, comm);
}

void Joiner::show_open(Nanos now, EventSink& sink) {
  details_.show_open(now, sink);
  transfers_.show_open(now, sink);
  kernels_.show_open(now, sink);
  tasks_.show_open(now, sink);
  annotations_.show_open(now, sink);
}

const Event* Joiner::find_stalled(const Stall& stall) const {
  const Event* op = transfers_.find_stalled(stall);
  const Event* kernel = kernels_.find_stalled(stall);
  if (!op && !kernel) return tasks_.find_stalled_call(stall);
  return op && (!kernel || op->origin <= kernel->origin) ? op : kernel;
}

// A kernel that is only briefly open may have ended: NCCL can drop its stop at a clean destroy.
bool Joiner::has_work_in_flight(CommId comm, Nanos now) const {
  return transfers_.running_in(comm) || kernels_.find_stalled({now - kQuietWhenUnsure}, comm);
}

}  // namespace ringside
