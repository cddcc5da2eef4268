// Training repeats, so the order of a rank's calls gives its steps with no help from the program.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// The rank of which the most is seen. There must be one.
const Rank& witness_of(const Job& job);

// A call that comes once in each step, each time that it does. Of a group, it is the first.
std::vector<const Op*> last_calls_of_steps(const Rank& rank);

// Those that the program counts, or else those of the calls.
struct StepTimes {
  std::vector<Period> steps;  // in order, by the witness's clock; none for samples
  bool are_counted = false;
};
StepTimes step_times(const Job& job);

}  // namespace ringside::analysis
