// Estimates how far apart the hosts' clocks are, from the rule that nothing arrives before it is sent.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct ClockEstimate {
  std::string name;            // the host, with a pid if its processes disagree
  Nanos offset = 0;            // how far it is ahead of the first rank's
  std::optional<Nanos> error;  // the most by which that may be wrong; none if nothing bounds it
};

struct Clocks {
  std::vector<ClockEstimate> estimates;
  std::vector<std::size_t> by_process;

  const ClockEstimate& of(const Process& process) const { return estimates[by_process[process.index]]; }
};

Clocks estimate_clocks(const Job& job);

}  // namespace ringside::analysis
