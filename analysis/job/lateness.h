// Ranks leave an operation together, so one that arrives late spends less time in it than the others.
// That needs no common clock.
#pragma once

#include <unordered_map>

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
  float late;             // nanoseconds after the typical peer; negative if it was early
  float extra_queue;      // how much longer than that peer its GPU took to get from the call to the operation
  std::uint32_t meeting;  // numbers a communicator's collectives and all-to-alls
};

// Leaves out each rank's first operation of a kind, which also makes connections.
void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit);

struct MemberLateness {
  std::vector<Lateness> to_meetings;  // in order of time; an all-to-all as the operation that ended last
  std::vector<Lateness> to_peers;     // sends and receives, also those of all-to-alls

  template <typename Visit>
  void for_each_op(Visit visit) const {
    for (const Lateness& one : to_meetings)
      if (!one.rank_op.op->shape->is_p2p()) visit(one);
    for (const Lateness& one : to_peers) visit(one);
  }
};
// It has every member.
using JobLateness = std::unordered_map<const CommMember*, MemberLateness>;
JobLateness lateness_in(const Job& job);

void sort_by_time(std::vector<Lateness>& arrivals);

}  // namespace ringside::analysis
