// A slow GPU is slow by one factor all through a step. Where it seems far slower after a kernel's end, its
// like had done some of that work while they waited for it in that kernel.
#include "analysis/graph/parts.h"

namespace ringside::analysis {
namespace {

// Less than this part of some work, or of an excess, may be noise.
constexpr double kTellingPart = 0.1;
// Kernels differ in how much a low clock slows them, but not by this many times.
constexpr double kFarSlower = 3;

// One rank's, at one call site.
struct SiteWork {
  double work = 0, excess = 0;

  double excess_part() const { return excess / std::max(work, 1.0); }
  double slowdown() const { return excess / std::max(work - excess, 1.0); }
};

double excess_of_gpu(const Edge& edge) { return edge.excess() - edge.late_call; }

// Its work counts from the end of a kernel to which it came last.
bool follows_wait_for_it(const Graph& graph, Index index) {
  const Edge& edge = graph.edges[index];
  const Events ends = edge.after & kEnds;
  return ends != 0 &&
         graph.seen.kernels[index - 1 - std::countr_zero(ends) / 2].wait < kTellingPart * excess_of_gpu(edge);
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
    if (site == sites.end() || site->second.slowdown() <= kFarSlower * least->slowdown() ||
        !follows_wait_for_it(graph, index))
      continue;
    edge.usual +=
        static_cast<float>(excess_of_gpu(edge) * (1 - least->excess_part() / site->second.excess_part()));
  }
}

}  // namespace

void keep_gpus_to_one_factor(Graph& graph) {
  for (const Timeline& timeline : graph.seen.timelines) keep_to_one_factor(graph, timeline);
}

}  // namespace ringside::analysis
