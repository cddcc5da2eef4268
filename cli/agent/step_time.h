#pragma once

#include "analysis/read/map_follower.h"

namespace ringside::cli {

// Nanoseconds: the median of the process's latest steps. Empty until its summaries have some.
std::optional<double> latest_step_time(const analysis::MapReading& reading);

}  // namespace ringside::cli
