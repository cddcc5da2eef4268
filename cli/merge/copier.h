// Copies one process's events into the timeline: filtered, renumbered, and on the common clock.
#pragma once

#include "cli/merge/arrows.h"
#include "cli/merge/layout.h"

namespace ringside::cli {

// Returns how many slices it wrote.
std::uint64_t copy_events(const std::vector<Placement>& group, const MergeOptions& options,
                          Progress& progress, OutputFile& output, Arrows& arrows);

}  // namespace ringside::cli
