// Faults come and go. An episode is a stretch of a run in which one rank is late.
#pragma once

#include "analysis/job/lateness.h"

namespace ringside::analysis {

struct Episode {
  const CommMember* member = nullptr;
  Period period{};  // by that member's clock
  std::size_t arrivals = 0;
  double late = 0;  // nanoseconds in all
};

// Of one member's arrivals, in order of time. There must be one.
Episode densest_lateness(std::span<const Lateness> arrivals);

// Those that may be worth a finding, worst first. A victim has one as well as its cause.
std::vector<Episode> costly_episodes(const Job& job);

}  // namespace ringside::analysis
