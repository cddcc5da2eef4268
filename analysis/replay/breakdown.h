#pragma once

#include "analysis/replay/mends.h"
#include "analysis/replay/step_views.h"

namespace ringside::analysis {

// The graph must have whole steps.
StepBreakdown breakdown_of(Replay& replay, std::span<const Mend* const> mends);

// Of those steps, a usual one that is slower than most. The suspects are drawn if there is room.
DrawnStep draw_slow_step(const Graph& graph, std::vector<Index> steps, std::span<const int> suspects);

}  // namespace ringside::analysis
