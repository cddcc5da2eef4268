// By how much each rank's work exceeds that of its like, step by step, and each link's time.
#pragma once

#include "analysis/detect/thresholds.h"
#include "analysis/graph/like_links.h"
#include "analysis/replay/mends.h"

namespace ringside::analysis {

// Whether that many of a run's steps are enough to count, and leave enough to compare with.
bool is_episode(std::size_t steps, std::size_t in_run);
// Whether stops in that many steps are exceptions.
bool are_few(std::size_t steps, std::size_t in_run);

// A row for each of some resources, and a column for each step. A step in which a row is not seen is NaN.
class ExcessTable {
 public:
  // A stage and a node. Rows with one owner cannot vouch for each other, and a stage may be noisier than
  // most.
  using Owner = std::pair<Index, Index>;
  ExcessTable(const Graph& graph, std::vector<std::vector<float>> rows, std::vector<Owner> owners);

  struct Lateness {
    Stretch stretch;
    double total = 0, steps = 0, hiccups = 0;  // in it; the last are left out of the total
    bool is_beyond_chance = false;
  };
  // Over an episode if it has one, and else over the run. None if too few steps are seen.
  std::optional<Lateness> lateness_of(Index row) const;
  // Between the quartiles of a typical row. 0 if there are too few to tell.
  double usual_spread() const { return usual_spread_; }
  // The share of the run that chance could hide in a typical row.
  double margin() const;

  const std::vector<float>& operator[](Index row) const { return rows_[row]; }

 private:
  struct Noise {
    double squares = 0, count = 0;
  };
  double variance_beside(Index row, std::span<const Index> steps) const;
  // The excess in one step that the luckiest row would rarely pass.
  double chance_beside(Index row, double choices, double own_variance) const;

  const Graph& graph_;
  std::vector<std::vector<float>> rows_;
  std::vector<Owner> owners_;
  std::vector<Noise> changes_;  // of all rows, by step
  std::map<Owner, Noise> noise_;
  std::map<Index, Noise> noise_of_stage_;
  Noise all_noise_;
  std::size_t owners_seen_ = 0;
  double usual_ = 0, usual_spread_ = 0;
};

// How much of a long stop must show. The rest may pass while the GPUs finish what is queued.
constexpr double kShownOfLongStop = threshold::kLongStop * (1 - threshold::kLeastCostAmidNoise);

// One edge that took far longer than any step is usually delayed.
struct Stop {
  Index kernel;
  double length;
};

struct Excess {
  double least_stop;
  std::vector<Stop> stops;  // by kernel
  std::vector<Comparison> of_links;
  ExcessTable of_ranks;  // by timeline, without the stops

  double stop_before(Index kernel) const;
};
Excess excess_in(const Graph& graph);

}  // namespace ringside::analysis
