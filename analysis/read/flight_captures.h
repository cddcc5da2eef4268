#pragma once

#include "analysis/read/capture.h"
#include "analysis/read/flight_dump.h"

namespace ringside::analysis {

// In the order of their paths. Only all of a job's dumps together tell its groups, and when it was dumped.
std::vector<Capture> captures_of(const std::vector<FlightDump>& dumps);

}  // namespace ringside::analysis
