// Where a step's time goes, as plain data that outlives the job.
#pragma once

#include <string>
#include <vector>

#include "analysis/read/periods.h"

namespace ringside::analysis {

// Nanoseconds of a mean step. The first four add up to it.
struct StepBreakdown {
  double compute, transfer, waiting, bubble;
  double best;  // with every fault mended, and all ranks' work even
};

// One step across some ranks. Times count from its start.
struct DrawnStep {
  struct Kernel {
    std::string function;
    Nanos arrival, start, end;
  };
  struct Row {
    int rank;
    std::vector<Kernel> kernels;
  };
  struct PathPart {
    int rank;
    Nanos from, to;
    bool is_transfer;
  };

  Period period;
  std::vector<Row> rows;
  std::vector<PathPart> critical_path;
};

}  // namespace ringside::analysis
