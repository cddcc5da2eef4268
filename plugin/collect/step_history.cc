#include "plugin/collect/step_history.h"

#include <algorithm>

namespace ringside {
namespace {

constexpr std::size_t kMostChunks = (14 << 20) / StepChunk::kRoom;
constexpr std::size_t kStepsOfAnyAge = 16384, kMostSteps = 470'000;

}  // namespace

void StepHistory::keep_chunk() {
  const StepChunk& newest = *chunks_.emplace_back(packer_.take());
  steps_ += newest.step_count;
  const auto is_too_old = [&](const StepChunk& oldest) {
    return steps_ - oldest.step_count >= kStepsOfAnyAge && newest.latest - oldest.latest > span_;
  };
  while (chunks_.size() > kMostChunks || steps_ > kMostSteps || is_too_old(*chunks_.front())) {
    steps_ -= chunks_.front()->step_count;
    chunks_.pop_front();
  }
}

StepChunks StepHistory::chunks(bool only_latest) const {
  StepChunks kept{std::make_shared<StepChunk>(packer_.chunk())};  // it is still being filled
  std::size_t steps = packer_.chunk().step_count;
  for (auto chunk = chunks_.rbegin(); chunk != chunks_.rend() && !(only_latest && steps >= kStepsOfAnyAge);
       ++chunk) {
    kept.push_back(*chunk);
    steps += (*chunk)->step_count;
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace ringside
