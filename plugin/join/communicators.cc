#include "plugin/join/communicators.h"

namespace ringside {
namespace {

constexpr std::size_t kClosedKept = 1024;
constexpr std::size_t kMaxNumberings = 1 << 18;  // both directions to each of 131,072 ranks

}  // namespace

Numbering& CommState::numbering(Name function, std::int32_t peer, std::int32_t sibling) {
  if (numberings_.size() > kMaxNumberings) numberings_.clear();
  return numberings_[static_cast<std::uint64_t>(sibling) << 40 | static_cast<std::uint64_t>(function) << 32 |
                     static_cast<std::uint32_t>(peer)];
}

void CommState::distrust_stamps(PlanNumber from) {
  stamps_shifted_from = std::min(stamps_shifted_from, from);
  work_counters.reset();
  if (info.gpu_timing_now == GpuTimingState::kOn) info.gpu_timing_now = GpuTimingState::kLostCount;
}

// The process's reason replaces a communicator's own, so that it does not matter which was noticed first.
void Communicators::note_end_of_gpu_timing(GpuTimingState reason) {
  for (auto& [id, comm] : states_)
    if (comm.info.gpu_timing && !comm.info.closed) comm.info.gpu_timing_now = reason;
}

void Communicators::close(CommId id) {
  CommState& state = (*this)[id];
  if (state.info.id == 0 || state.info.closed) return;
  state.info.closed = true;
  state.work_counters.reset();
  closed_.push_back(id);
  if (closed_.size() <= kClosedKept) return;
  states_.erase(closed_.front());
  closed_.pop_front();
}

}  // namespace ringside
