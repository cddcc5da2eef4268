// From NCCL 2.29 a Broadcast shows only its call, so a GPU that seems not to have begun may wait in one.
#pragma once

#include <set>

#include "analysis/job/job.h"

namespace ringside::analysis {

bool may_wait_in_broadcast(const Rank& rank);

// Of ranks that all may, those that cannot be shown to wait for another of them.
std::set<const Rank*> first_in_broadcast(const std::set<const Rank*>& ranks);

}  // namespace ringside::analysis
