// A third sign of overlap. A slow GPU is slow by one factor all through a step. Where it seems far slower
// after a kernel's end, its like had done some of that work while they waited for it in that kernel.
#include "analysis/graph/parts.h"

namespace ringside::analysis {
namespace {

// Kernels differ in how much a low clock slows them, but not by this many times.
constexpr double kFarSlower = 2;

// One rank's, at one call site.
struct SiteWork {
  double work = 0, excess = 0;

  double excess_part() const { return excess / std::max(work, 1.0); }
  double slowdown() const { return excess / std::max(work - excess, 1.0); }
};

double excess_of_gpu(const Edge& edge) { return edge.excess() - edge.late_call; }

std::vector<float> longest_wait_by_meeting(const Observations& seen) {
  std::vector<float> waits(seen.meeting_starts.size() - 1);
  for (const Kernel& kernel : seen.kernels)
    if (kernel.meeting != kNoIndex) waits[kernel.meeting] = std::max(waits[kernel.meeting], kernel.wait);
  return waits;
}

// For how long others waited for it in the kernels from which its work counts, if it counts from an end.
double wait_for_it(const Graph& graph, Index index, std::span<const float> longest_waits) {
  const Events after = graph.edges[index].after;
  if ((after & kEnds) == 0) return 0;
  float longest = 0;
  for (Index back = 1; 2 * back - 1 <= std::bit_width(after); ++back)
    if (const Kernel& before = graph.seen.kernels[index - back]; before.meeting != kNoIndex)
      longest = std::max(longest, longest_waits[before.meeting] - before.wait);
  return longest;
}

void add_overlapped_work(const Graph& graph, const Timeline& timeline, std::span<const float> longest_waits,
                         std::vector<OverlappedWork>& found) {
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
    const auto site = sites.find(graph.edges[index].site);
    if (site == sites.end() || site->second.slowdown() <= kFarSlower * least->slowdown()) continue;
    const double excess = excess_of_gpu(graph.edges[index]), wait = wait_for_it(graph, index, longest_waits);
    const double beyond_factor = excess * (1 - least->excess_part() / site->second.excess_part());
    if (wait > std::max(kTellingPart * excess, 0.0))
      found.push_back({index, static_cast<float>(std::min(beyond_factor, wait))});
  }
}

}  // namespace

std::vector<OverlappedWork> overlapped_work_by_factor(const Graph& graph) {
  std::vector<OverlappedWork> found;
  const std::vector<float> longest_waits = longest_wait_by_meeting(graph.seen);
  for (const Timeline& timeline : graph.seen.timelines)
    add_overlapped_work(graph, timeline, longest_waits, found);
  return found;
}

}  // namespace ringside::analysis
