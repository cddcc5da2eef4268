// Copies one process's events into the timeline: filtered, renumbered, and on the common clock.
#pragma once

#include "analysis/merge/arrows.h"
#include "analysis/merge/layout.h"

namespace ringside::analysis {

// Returns how many slices it wrote.
std::uint64_t copy_events(const std::vector<Placement>& group, const Selection& selection, Progress& progress,
                          const TimelineSink& sink, Arrows& arrows);

}  // namespace ringside::analysis
