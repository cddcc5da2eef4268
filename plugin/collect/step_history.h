// The steps of the last seconds of activity, as far as 14.5 MiB hold them.
#pragma once

#include <deque>

#include "common/base/hash.h"
#include "plugin/base/prefetch.h"
#include "plugin/capture/handle.h"
#include "plugin/trace/step_chunk.h"

namespace ringside {

class StepHistory {
 public:
  explicit StepHistory(Nanos span) : span_(span) { start_chunk(); }

  // False for a step that does not fit: it took seconds, or its waits are not known.
  [[gnu::always_inline]] bool add(Handle op_handle, const Event& op, const Step& step) {
    const Nanos duration = step.end - step.start;
    if (duration > UINT32_MAX || step.early + step.middle + step.late != duration) [[unlikely]]
      return false;
    Recent& recent = recent_[op_handle * kGoldenRatio >> (64 - kRecentBits)];
    if (recent.op != op_handle || !fits(step, chunk_->shared[recent.shared])) [[unlikely]]
      recent = {op_handle, add_shared(op, step.start, step.bytes, step.index)};
    StepChunk& chunk = *chunk_;
    const StepChunk::Shared& shared = chunk.shared[recent.shared];
    StepChunk::Packed* place = &chunk.steps[chunk.step_count++];
    prefetch_to_write(reinterpret_cast<const char*>(place) + kBytesAhead);
    *place = {recent.shared,
              static_cast<std::uint16_t>(step.index - shared.first_index),
              static_cast<std::uint32_t>(step.start - shared.base),
              static_cast<std::uint32_t>(step.early),
              static_cast<std::uint32_t>(step.middle),
              static_cast<std::uint32_t>(step.late)};
    chunk.latest = step.end;
    if (chunk.is_full()) [[unlikely]]
      start_chunk();
    return true;
  }

  // With `only_latest`, no more than are kept whatever their age.
  StepChunks chunks(bool only_latest) const;

 private:
  static constexpr unsigned kRecentBits = 8;
  static constexpr std::size_t kBytesAhead = 512;

  struct Recent {
    Handle op;
    std::uint16_t shared;
  };

  static bool fits(const Step& step, const StepChunk::Shared& shared) {
    return step.bytes == shared.bytes && static_cast<std::uint64_t>(step.start - shared.base) <= UINT32_MAX &&
           static_cast<std::uint64_t>(std::int64_t{step.index} - shared.first_index) <= UINT16_MAX;
  }
  std::uint16_t add_shared(const Event& op, Nanos start, std::uint64_t bytes, std::int32_t index);
  void start_chunk();

  Nanos span_;
  std::deque<std::shared_ptr<StepChunk>> chunks_;
  StepChunk* chunk_ = nullptr;  // the last of them
  std::size_t steps_ = 0;       // in the others
  std::array<Recent, 1 << kRecentBits> recent_{};
};

}  // namespace ringside
