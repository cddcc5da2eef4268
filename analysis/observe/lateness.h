// Ranks leave an operation together, so one that arrives late spends less time in it than the others.
// That needs no common clock.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

class Peers {
 public:
  explicit Peers(std::vector<double> values);
  // The median of all but one, which has that value; of two in the middle, the higher. There must be another.
  double typical_beside(double own) const;

 private:
  double lower_, upper_;  // the values in the middle
};

struct Lateness {
  RankOp rank_op;
  float late;  // nanoseconds after the typical peer; negative if it was early
};

// Leaves out each rank's first operation of a kind, which also makes connections.
void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit);

}  // namespace ringside::analysis
