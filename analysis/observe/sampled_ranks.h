// Estimates each rank's time in NCCL from its samples, with the error of that estimate.
#pragma once

#include "analysis/observe/observations.h"

namespace ringside::analysis {

// Fewer say nothing of a rank.
constexpr std::size_t kLeastSampledArrivals = 8;

// In one kind of call. Times are shares of the rank's own.
struct SampledTime {
  double share = 0, variance = 0;
  // Members keep the same operations, so these show lateness with far less error than the totals do. Each
  // is what one sample stands for.
  std::vector<double> lates;
};

struct SampledRank {
  std::map<std::uint64_t, SampledTime> in_nccl;  // by keys that like ranks share
  std::uint64_t signature = 0;                   // equal for ranks of which the same is seen
  std::size_t arrivals = 0;
  double in_unseen_receives = 0, after_known_arrivals = 0;
  bool has_stamps = false;

  bool is_seen() const { return arrivals >= kLeastSampledArrivals; }
  double share_in_nccl() const;
};

// By timeline.
std::vector<SampledRank> sampled_ranks(const Observations& seen);

}  // namespace ringside::analysis
