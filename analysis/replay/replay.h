// Runs the graph again with some times taken out. Every cost is a difference between two such runs.
#pragma once

#include "analysis/graph/graph.h"

namespace ringside::analysis {

struct Saving {
  Index kernel;
  float work = 0, transfer = 0;
  float hidden_work = 0, hidden_transfer = 0;  // that may be saved as well
  float head_start = 0;  // for which a slow link was busy with it before the last rank came
  float slowdown = 0;    // by which part a slow GPU lengthens work that is hidden now

  float likely_work() const { return work + hidden_work / 2; }
};
// What a resource would save if it were as quick as its like.
using Mend = std::vector<Saving>;

// Where the graph has a range, which end of it is taken.
enum class Guess { kLeastGain, kLikely, kMostGain };

class Replay {
 public:
  explicit Replay(const Graph& graph);

  // The time of each step. What is `unmended` still holds up the transfers that it shares with those.
  std::vector<double> run(std::span<const Mend* const> mends, Guess guess = Guess::kLikely,
                          std::span<const Mend* const> unmended = {});
  // With nothing mended.
  const std::vector<double>& as_it_ran(Guess guess = Guess::kLikely);
  // Whether the guess can matter.
  bool has_ranges(std::span<const Mend* const> mends) const;
  // Of the last run.
  double work_before(Index kernel) const { return kernels_[kernel].work; }

  const Graph& graph() const { return graph_; }

 private:
  struct Replayed {
    double arrival, end;
    float work, transfer, launch, unmended_transfer, head_start, work_in_transfer;
    Index meeting, after_sibling;
    Events after;
    std::uint8_t queued_behind;
    bool follows_hole, is_transfer_mended;
  };

  double real(Nanos time) const { return static_cast<double>(time - graph_.seen.kernels.front().end); }
  float real_transfer(Index kernel) const {
    return static_cast<float>(graph_.seen.kernels[kernel].transfer());
  }
  void save(const Saving& saving, Guess guess);
  // What a fault that is not mended still does, once others are.
  void leave(const Saving& saving, Guess guess);
  void arrive(Index index);
  void meet(Index meeting);

  const Graph& graph_;
  std::vector<Replayed> kernels_;
  bool has_hidden_work_;
  std::map<Guess, std::vector<double>> as_it_ran_;
  double gained_ = 0;  // by the latest meeting
};

}  // namespace ringside::analysis
