// A job's step time over the run.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StepTime {
  struct Point {
    Nanos start, end;
    double mean, longest;
  };

  double mean;
  std::size_t steps;
  bool are_counted;
  std::vector<Point> timeline;  // each of one step, or of several in a long run
};
// From the digests, unless the job has nearly every step of that time.
std::optional<StepTime> step_time_of(const Job& job, Period asked);
// The digests' steps may be parts of the program's, or several of them. The job must have some.
double digested_steps_in_step(const Job& job);

}  // namespace ringside::analysis
