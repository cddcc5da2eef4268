// A slow GPU is slow by one factor all through a step. Where it seems far slower after a kernel's end, its
// like had done some of that work while they waited for it in that kernel.
#include "analysis/graph/parts.h"

namespace ringside::analysis {
namespace {

// Kernels differ in how much a low clock slows them, but not by this many times.
constexpr double kFarSlower = 3;

// One rank's, at one call site.
struct SiteWork {
  double work = 0, excess = 0;

  double excess_part() const { return excess / std::max(work, 1.0); }
  double slowdown() const { return excess / std::max(work - excess, 1.0); }
};

double excess_of_gpu(const Edge& edge) { return edge.excess() - edge.late_call; }

// For how much longer than it the others were in the kernel from whose end its work counts.
double wait_for_it_before(const Graph& graph, Index index) {
  const Events ends = graph.edges[index].after & kEnds;
  if (ends == 0) return 0;
  const Kernel& before = graph.seen.kernels[index - 1 - std::countr_zero(ends) / 2];
  if (before.meeting == kNoIndex) return 0;
  double longest = 0;
  for (const Index other : graph.seen.kernels_in(before.meeting))
    longest = std::max<double>(longest, graph.seen.kernels[other].wait);
  return longest - before.wait;
}

void keep_to_one_factor(Graph& graph, const Timeline& timeline) {
  std::map<Index, SiteWork> sites;
  double all_work = 0;
  for (const Edge& edge : std::span(graph.edges).subspan(timeline.first, timeline.last - timeline.first)) {
    if (!edge.is_compared() || edge.step == kNoIndex) continue;
    SiteWork& site = sites[edge.site];
    site = {site.work + edge.work - edge.late_call, site.excess + excess_of_gpu(edge)};
    all_work += edge.work - edge.late_call;
  }
  const SiteWork* least = nullptr;
  for (const auto& [number, site] : sites)
    if (site.work > kTellingPart * std::abs(all_work) && (!least || site.slowdown() < least->slowdown()))
      least = &site;
  if (!least || least->excess_part() < kTellingPart) return;
  for (Index index = timeline.first; index < timeline.last; ++index) {
    Edge& edge = graph.edges[index];
    const auto site = sites.find(edge.site);
    if (site == sites.end() || site->second.slowdown() <= kFarSlower * least->slowdown()) continue;
    edge.usual += static_cast<float>(
        std::min(excess_of_gpu(edge) * (1 - least->excess_part() / site->second.excess_part()),
                 wait_for_it_before(graph, index)));
  }
}

}  // namespace

void keep_gpus_to_one_factor(Graph& graph) {
  for (const Timeline& timeline : graph.seen.timelines) keep_to_one_factor(graph, timeline);
}

}  // namespace ringside::analysis
