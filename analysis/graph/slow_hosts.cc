#include "analysis/graph/slow_hosts.h"

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Enough to show the usual pace, at any size of job.
constexpr std::size_t kLikeRanksAsked = 5;

// By signature: the time from the call before, where the host cannot have waited for that call's kernel.
std::map<std::uint64_t, double> times_to_call(const Graph& graph, const Timeline& timeline, Stretch stretch) {
  std::map<std::uint64_t, std::map<Index, double>> longest;  // by signature and step
  for (Index index = timeline.first + 1; index < timeline.last; ++index) {
    const Kernel &kernel = graph.seen.kernels[index], &before = graph.seen.kernels[index - 1];
    const Index step = graph.edges[index].step;
    if (!stretch.contains(step) || kernel.resumes || !kernel.has_call || !before.has_call ||
        kernel.call >= before.end)
      continue;
    double& time = longest[kernel.signature][step];
    time = std::max(time, static_cast<double>(kernel.call - before.call));
  }
  std::map<std::uint64_t, double> usual;
  // In its slower steps, a host may have waited for room in its queue of launches.
  for (auto& [signature, by_step] : longest)
    if (2 * by_step.size() > stretch.size()) usual[signature] = percentile(values_of(std::move(by_step)), 25);
  return usual;
}

}  // namespace

std::map<std::uint64_t, double> hidden_host_delays(const Graph& graph, Index timeline, Stretch stretch) {
  const Timeline& own = graph.seen.timelines[timeline];
  std::map<std::uint64_t, std::vector<double>> of_like;
  std::size_t asked = 0;
  for (const Timeline& other : graph.seen.timelines) {
    if (other.node == own.node || other.stage != own.stage) continue;
    for (const auto& [signature, time] : times_to_call(graph, other, stretch))
      of_like[signature].push_back(time);
    if (++asked == kLikeRanksAsked) break;
  }
  std::map<std::uint64_t, double> delays;
  for (const auto& [signature, time] : times_to_call(graph, own, stretch))
    if (const auto like = of_like.find(signature); like != of_like.end())
      delays[signature] = time - percentile(like->second, 50);
  return delays;
}

}  // namespace ringside::analysis
