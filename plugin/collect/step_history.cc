#include "plugin/collect/step_history.h"

#include <algorithm>

namespace ringside {
namespace {

constexpr std::size_t kMostChunks = 232;
constexpr std::size_t kStepsOfAnyAge = 16384;

}  // namespace

std::uint16_t StepHistory::add_shared(const Event& op, Nanos start, std::uint64_t bytes, std::int32_t index) {
  chunk_->earliest = std::min(chunk_->earliest, start);
  StepChunk::Shared* place = &chunk_->shared[chunk_->shared_count];
  prefetch_to_write(reinterpret_cast<const char*>(place) + kBytesAhead);
  *place = {op.task,         op.seq,  start,    static_cast<std::uint32_t>(bytes),
            op.replay,       index,   op.rank,  op.peer,
            op.transfer.pid, op.comm, op.flags, op.channel,
            op.function};
  return chunk_->shared_count++;
}

void StepHistory::start_chunk() {
  if (chunk_) steps_ += chunk_->step_count;
  const auto is_too_old = [this](const StepChunk& oldest) {
    return steps_ - oldest.step_count >= kStepsOfAnyAge && chunk_->latest - oldest.latest > span_;
  };
  while (!chunks_.empty() && (chunks_.size() >= kMostChunks || is_too_old(*chunks_.front()))) {
    steps_ -= chunks_.front()->step_count;
    chunks_.pop_front();
  }
  chunk_ = chunks_.emplace_back(new StepChunk).get();
  chunk_->shared_count = chunk_->step_count = 0;
  chunk_->earliest = kForever;
  chunk_->latest = 0;
  recent_ = {};
}

StepChunks StepHistory::chunks(bool only_latest) const {
  StepChunks kept{std::make_shared<StepChunk>(*chunk_)};  // it is still being filled
  std::size_t steps = chunk_->step_count;
  for (auto chunk = chunks_.rbegin() + 1;
       chunk != chunks_.rend() && !(only_latest && steps >= kStepsOfAnyAge); ++chunk) {
    kept.push_back(*chunk);
    steps += (*chunk)->step_count;
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace ringside
