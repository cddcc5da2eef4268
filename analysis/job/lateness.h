// Ranks leave an operation together, so one that arrives late spends less time in it than the others.
// That needs no common clock.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

class Peers {
 public:
  explicit Peers(std::vector<double> values);
  std::size_t size() const { return sorted_.size(); }
  // The median of all but one, which has that value. There must be at least two.
  double typical_beside(double own) const;

 private:
  std::vector<double> sorted_;
};

struct Lateness {
  RankOp rank_op;
  double late;         // nanoseconds after the typical peer; negative if it was early
  double extra_queue;  // how much longer than that peer its GPU took to get from the call to the operation
};

// Leaves out each rank's first operation of a kind, which also makes connections.
void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit);

// For each member, its collectives in the order of their ends.
std::map<const CommMember*, std::vector<Lateness>> lateness_in_collectives(const Comm& comm);
void sort_by_time(std::vector<Lateness>& arrivals);

}  // namespace ringside::analysis
