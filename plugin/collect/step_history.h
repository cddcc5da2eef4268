// The steps of the last seconds of activity.
#pragma once

#include <deque>

#include "common/trace/step_chunk.h"
#include "plugin/capture/handle.h"

namespace ringside {

class StepHistory {
 public:
  explicit StepHistory(Nanos span) : span_(span) {}

  // As StepPacker::add.
  [[gnu::always_inline]] bool add(Handle op_handle, const Event& op, const Step& step) {
    if (packer_.is_full()) [[unlikely]]
      keep_chunk();
    return packer_.add(op_handle, op, step);
  }

  // With `only_latest`, no more than are kept whatever their age.
  StepChunks chunks(bool only_latest) const;

 private:
  void keep_chunk();

  Nanos span_;
  StepPacker packer_;
  std::deque<std::shared_ptr<const StepChunk>> chunks_;
  std::size_t steps_ = 0;  // in those
};

}  // namespace ringside
