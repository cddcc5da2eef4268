// Ranks keep different samples in different communicators, so by chance alone one seems busier than another.
#pragma once

#include <unordered_map>

#include "analysis/job/job.h"

namespace ringside::analysis {

// The nanoseconds by which chance may set each rank's estimated time in NCCL apart from its peers'.
std::unordered_map<const Rank*, double> margins_of_error(const Job& job);

}  // namespace ringside::analysis
