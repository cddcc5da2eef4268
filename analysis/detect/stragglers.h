// Tells the ranks that make others wait from those that only pass a wait on. Both arrive late, but only
// the cause spends more of its time outside NCCL than its like do.
#pragma once

#include <unordered_map>

#include "analysis/job/lateness.h"

namespace ringside::analysis {

struct Straggler {
  const Rank* rank = nullptr;
  std::vector<const CommMember*> late_in;  // where it is late beyond chance, worst first
  std::vector<Period> in_nccl;
  Period compared{};
  double span = 0;  // nanoseconds of that which were traced; the rest are shares of it
  double late_share = 0;
  double own_share = 0, peers_own_share = 0;  // outside NCCL
  double unsure_share = 0;                    // in operations that the GPU may not have reached
  double common_tree_share = 0;               // the part of that in trees of all the nodes
  double proven_cost = 0;                     // whatever happened in those
  double deviations = 0;                      // by how many its lateness stands out from chance
  bool may_be_chance = false;                 // which samples were kept could explain its own share

  // Samples do not show which operations overlap, but those that add up to more than the run must.
  double overlap() const { return std::max(1 - peers_own_share, 1.0); }
  double cost() const { return std::min(std::min(late_share, own_share - peers_own_share) / overlap(), 1.0); }
};

struct Stragglers {
  // Null for a rank that is untimed.
  const Straggler* of(const Rank& rank) const;

  std::vector<Straggler> late, punctual;
  double sampling_margin = 0;  // of the typical rank's own share
  std::vector<int> untimed;    // ranks with too few arrivals that can be compared
  struct {
    const CommMember* member = nullptr;
    double late = 0, share = 0;
  } worst_single_delay;
  std::unordered_map<const Rank*, std::pair<bool, std::size_t>> places;  // whether it is late, and its index
};

// Whether an operation is in the part of the run that is looked at.
using IsInPart = std::function<bool(const RankOp&)>;
inline bool is_in_run(const RankOp& /*rank_op*/) { return true; }

Stragglers find_stragglers(const Job& job, const JobLateness& lateness,
                           const IsInPart& is_in_part = is_in_run);

}  // namespace ringside::analysis
