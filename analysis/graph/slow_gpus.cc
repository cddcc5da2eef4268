// A third sign of overlap. A slow GPU is slow by one factor all through a step. Where it seems far slower
// after a kernel's end, its like had done some of that work while they waited for it in that kernel.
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

// Its work counts from the end of a kernel in which others waited for it.
bool follows_wait_for_it(const Graph& graph, Index index) {
  const Edge& edge = graph.edges[index];
  const Events ends = edge.after & kEnds;
  if (ends == 0) return false;
  const Kernel& before = graph.seen.kernels[index - 1 - std::countr_zero(ends) / 2];
  const auto has_waited = [&](Index other) {
    return graph.seen.kernels[other].wait - before.wait > kTellingPart * excess_of_gpu(edge);
  };
  return before.meeting != kNoIndex && std::ranges::any_of(graph.seen.kernels_in(before.meeting), has_waited);
}

void add_far_slower_sites(const Graph& graph, const Timeline& timeline, std::set<Index>& found) {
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
  for (Index index = timeline.first; index < timeline.last; ++index)
    if (const auto site = sites.find(graph.edges[index].site);
        site != sites.end() && !found.contains(site->first) &&
        site->second.slowdown() > kFarSlower * least->slowdown() && follows_wait_for_it(graph, index))
      found.insert(site->first);
}

}  // namespace

std::set<Index> sites_overlapped_by_factor(const Graph& graph) {
  std::set<Index> found;
  for (const Timeline& timeline : graph.seen.timelines) add_far_slower_sites(graph, timeline, found);
  return found;
}

}  // namespace ringside::analysis
