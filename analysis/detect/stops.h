// Long times outside NCCL for which other ranks wait.
#pragma once

#include "analysis/detect/detectors.h"

namespace ringside::analysis {

struct Stop {
  Period period;
  NamedOp before;
  const Comm* comm;
  const Rank* caller = nullptr;  // the one rank of its node whose calls show it, where only lulls tell
};
// By their ends. Several communicators may show one.
using Stops = std::map<Nanos, Stop>;

bool has_gaps(const Job& job);
// Stops are seen in the gaps of summaries too, so those count for the run.
double span_for_stops(const Rank& rank, const Timing& timing);

// In the gaps of summaries, a rank also has those of the ranks that it cannot be told from.
std::map<const Rank*, Stops> stops_in(const Job& job, const Timing& timing);

}  // namespace ringside::analysis
