// A cost is what the job would gain if the fault were mended.
#pragma once

#include "analysis/replay/mends.h"

namespace ringside::analysis {

struct Fault {
  Mend mend;
  std::vector<Index> steps, steps_without;  // in order; a step in which it is not seen is in neither
  bool is_certain = false;  // only its cost is in doubt, so its likely cost counts as the least
  double least_step = 0;    // nanoseconds that each of its steps takes while it is unmended
};

std::vector<const Mend*> mends_of(std::span<const Fault* const> faults);

// In nanoseconds.
struct Cost {
  double least = 0, likely = 0, most = 0;
  bool is_measured = false;
  double alone = 0;  // what mending it gains while the other faults stay
};

// The least that each would cost if it were the only one.
std::vector<double> least_costs(Replay& replay, std::span<const Fault* const> faults);

// The least share of its steps that it would cost after those mends, in nanoseconds of the steps as they ran.
double least_cost_after(Replay& replay, std::vector<const Mend*> mends, const Fault& fault);

// One fault can hide behind another, so each gets the mean of what it adds to the healthy job and to the
// other faults. Where there are steps without it, their times set the scale.
std::vector<Cost> costs_of(Replay& replay, std::span<const Fault* const> faults);

}  // namespace ringside::analysis
