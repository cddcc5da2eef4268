// Some steps that have ended, in a sixth of the room of their events.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/model/step.h"

namespace ringside {

// It has no constructor, so that a new one costs no writes.
struct StepChunk {
  // What the steps of one operation share.
  struct Shared {
    std::uint64_t task, seq;
    Nanos base;
    std::uint32_t bytes, replay;
    std::int32_t first_index, rank, peer, pid;
    CommId comm;
    Flags flags;
    std::int16_t channel;
    Name function;
  };
  struct Packed {
    std::uint16_t shared, index;  // after its first_index
    std::uint32_t start;          // after its base
    std::uint32_t early, middle, late;
  };

  std::uint32_t shared_count, step_count;
  Nanos earliest, latest;
  std::array<Shared, 384> shared;
  std::array<Packed, 2040> steps;

  std::span<const Shared> used_shared() const { return {shared.data(), shared_count}; }
  bool is_full() const { return shared_count == shared.size() || step_count == steps.size(); }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const Packed& step : std::span(steps.data(), step_count)) {
      const Shared& from = shared[step.shared];
      Event op{.source = Source::kProxy,
               .function = from.function,
               .flags = from.flags,
               .channel = from.channel,
               .comm = from.comm,
               .rank = from.rank,
               .peer = from.peer,
               .replay = from.replay,
               .task = from.task,
               .seq = from.seq};
      op.transfer = {.pid = from.pid};
      const Nanos start = from.base + step.start;
      visit(Step{start, start + step.early + step.middle + step.late, step.early, step.middle, step.late,
                 from.bytes, from.first_index + step.index}
                .event(op));
    }
  }
};
static_assert(sizeof(StepChunk) <= 64 << 10);

// Oldest first. A dump shares them with the history, and so needs no copy.
using StepChunks = std::vector<std::shared_ptr<const StepChunk>>;

}  // namespace ringside
