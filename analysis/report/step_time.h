// A job's step time over the run.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StepTime {
  struct Point {
    Nanos end;
    double mean, longest;
  };

  double mean;
  std::size_t steps;
  bool are_counted;
  std::vector<Point> timeline;  // each of one step, or of several in a long run
};
std::optional<StepTime> step_time_of(const Job& job);

}  // namespace ringside::analysis
