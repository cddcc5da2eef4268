// The parts of graph_of(), in the order in which they run.
#pragma once

#include "analysis/graph/graph.h"

namespace ringside::analysis {

// Less than this part of some work, or of an excess, may be noise.
constexpr double kTellingPart = 0.1;

// Lists of kernels, by number.
class KernelGroups {
 public:
  KernelGroups(const std::vector<Index>& group_of_kernel, Index groups);
  Index size() const { return static_cast<Index>(starts_.size() - 1); }
  std::span<const Index> operator[](Index group) const {
    return std::span(kernels_).subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }

 private:
  std::vector<Index> starts_, kernels_;
};

void add_steps(Graph& graph);
// Gives each edge its step and site. Returns the calls: each has the kernels of like ranks at one place in
// the run.
KernelGroups match_calls(Graph& graph);
void note_calls_ahead(Graph& graph, const KernelGroups& calls);
// At the `overlapped` sites, the GPUs are known to have computed while they waited.
void add_work(Graph& graph, const std::set<Index>& overlapped);
bool is_work_seen(const Graph& graph, Index kernel, Events after);
void compare_work(Graph& graph, const KernelGroups& calls);
// What the like ranks had done of the work before a slow GPU's kernel while they waited for it.
struct OverlappedWork {
  Index kernel;
  float work;
};
std::vector<OverlappedWork> overlapped_work_by_factor(const Graph& graph);
// Finds the least by which a rank has more, where the work of its like is not seen.
void compare_hidden_work(Graph& graph, const KernelGroups& calls);
void allow_for_missing_peers(Graph& graph, const KernelGroups& calls);
void bound_queued_work(Graph& graph, const KernelGroups& calls);
// It is the quick ranks that are queued, so without their work the usual is too high.
void compare_with_inferred_work(Graph& graph, const KernelGroups& calls);

}  // namespace ringside::analysis
