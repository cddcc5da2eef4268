// Who waits for whom in a hang, across all communicators.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

class WaitGraph {
 public:
  void add(const RankOp& waiter, int awaited_rank);
  // Those for the suspects first, and then for the ranks that wait for them, up to a limit.
  std::vector<Hang::Wait> waits(const std::set<int>& suspects, const Job& job) const;

 private:
  struct Meeting {
    RankOp first;
    std::set<int> waiting{}, awaited{};
  };
  // A collective; or the sends and receives that wait for one rank.
  std::map<std::tuple<std::uint64_t, OpKey, int>, Meeting> meetings_;
};

}  // namespace ringside::analysis
