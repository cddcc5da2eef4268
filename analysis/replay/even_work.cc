// The mend for work that is uneven among like ranks, step by step.
#include "analysis/replay/even_work.h"

#include <unordered_map>

namespace ringside::analysis {
namespace {

// Calls `visit` with each run of savings that have the same key.
template <typename KeyOf, typename Visit>
void for_each_run(std::span<Saving> savings, KeyOf key_of, Visit visit) {
  for (auto first = savings.begin(), last = first; first != savings.end(); first = last) {
    last =
        std::find_if(first, savings.end(), [&](const Saving& one) { return key_of(one) != key_of(*first); });
    visit(std::span(first, last));
  }
}

void doubt(Saving& saving, float work) {
  saving.work -= work;
  saving.hidden_work += work;
}

// What a rank has more or less at a call site in step after step does not move. Often it is an overlap that
// the graph lacks.
void doubt_steady_differences(const Graph& graph, std::span<Saving> of_rank) {
  struct Sums {
    float count = 0, sum = 0, squares = 0;

    bool is_mean_above_deviation() const { return count > 2 && 2 * sum * sum > count * squares; }
  };
  std::unordered_map<Index, Sums> sites;
  for (const Saving& saving : of_rank) {
    Sums& own = sites[graph.edges[saving.kernel].site];
    own = {own.count + 1, own.sum + saving.work, own.squares + saving.work * saving.work};
  }
  for (Saving& saving : of_rank)
    if (const Sums& own = sites[graph.edges[saving.kernel].site]; own.is_mean_above_deviation())
      doubt(saving, own.sum / own.count);
}

bool is_of_host(const Graph& graph, const Saving& saving) {
  const double work = graph.edges[saving.kernel].work;
  return graph.seen.kernels[saving.kernel].time_without_call(work) > work / 2;
}

Index site_where_hosts_vary_most(const Graph& graph, const Mend& mend) {
  std::vector<double> by_site(graph.sites);
  for (const Saving& saving : mend)
    if (is_of_host(graph, saving)) by_site[graph.edges[saving.kernel].site] += std::max(saving.work, 0.0F);
  return static_cast<Index>(std::ranges::max_element(by_site) - by_site.begin());
}

// Any host makes its calls at an uneven pace. But a loader's time shows at one call site, and a larger batch
// all through its step, also where the host waits for its GPU.
void doubt_jitter_of_host(const Graph& graph, std::span<Saving> of_step, Index loader_site) {
  float saved = 0, work = 1;
  for (const Saving& saving : of_step) {
    saved += saving.likely_work();
    work += std::max(graph.edges[saving.kernel].work, 0.0F);
  }
  for (Saving& saving : of_step) {
    const Edge& edge = graph.edges[saving.kernel];
    if (edge.site == loader_site || !is_of_host(graph, saving)) continue;
    const float by_batch =
        std::clamp(edge.work * saved / work, std::min(saving.work, 0.0F), std::max(saving.work, 0.0F));
    doubt(saving, saving.work - by_batch);
  }
}

}  // namespace

Mend even_work(const Graph& graph, Stretch stretch, std::span<const Mend* const> mends) {
  struct Site {
    double work = 0, seen = 0, queued = 0;
  };
  const std::vector<float> saved = work_saved(graph, mends);
  std::vector<Site> sites(graph.sites);
  for (Index index = 0; index < graph.edges.size(); ++index) {
    const Edge& edge = graph.edges[index];
    if (!stretch.contains(edge.step)) continue;
    Site& site = sites[edge.site];
    site.queued += edge.sight == Edge::Sight::kQueued && !edge.has_work();
    site.seen += edge.has_work();
    if (edge.has_work()) site.work += edge.work - saved[index];
  }
  // Where the quick ranks are queued, the mean of the others is too high.
  const auto excess = [&](Index index) -> double {
    const Edge& edge = graph.edges[index];
    const Site& site = sites[edge.site];
    if (!edge.has_work() || site.queued > site.seen / 4) return NAN;
    // Without steps, one site has the calls of several places.
    if (!graph.has_whole_steps) return edge.is_compared() ? edge.excess() - saved[index] : NAN;
    return edge.work - saved[index] - site.work / site.seen;
  };
  Mend mend;
  mend.reserve(graph.edges.size());
  for (Index timeline = 0; timeline < graph.seen.timelines.size(); ++timeline)
    mend_work(graph, timeline, stretch, excess, mend);
  return mend;
}

Mend with_noise_in_doubt(const Graph& graph, Mend mend) {
  const Index loader_site = site_where_hosts_vary_most(graph, mend);
  const auto timeline_of = [&](const Saving& saving) { return graph.seen.kernels[saving.kernel].timeline; };
  const auto step_of = [&](const Saving& saving) { return graph.edges[saving.kernel].step; };
  for_each_run(mend, timeline_of, [&](std::span<Saving> of_rank) {
    doubt_steady_differences(graph, of_rank);
    for_each_run(of_rank, step_of,
                 [&](std::span<Saving> of_step) { doubt_jitter_of_host(graph, of_step, loader_site); });
  });
  return mend;
}

}  // namespace ringside::analysis
