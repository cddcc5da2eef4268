// Cuts the run into steps, and finds the calls that are the same on like ranks and in each step.
#include <unordered_map>

#include "analysis/graph/parts.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// The first steps compile, allocate and tune, each rank at its own pace.
constexpr std::size_t kStartUpSteps = 3;
// With fewer whole steps, the run is cut into about that many parts.
constexpr std::size_t kLeastWholeSteps = 6, kPartsOfRun = 32;

// A step ends where the calls say so, after that many kernels, and before each gap in the records.
std::vector<Step> cut(const Observations& seen, bool by_calls, Index most_kernels) {
  const Timeline& witness = seen.timelines[seen.witness];
  std::vector<Step> steps;
  Index from = witness.first;
  bool is_whole = false;
  const auto end_at = [&](Index to, bool ends_whole) {
    const Period period{seen.kernels[from].end, seen.kernels[to].end};
    if (period.length() > 0) steps.push_back({from, to, period, is_whole && ends_whole});
  };
  for (Index kernel = witness.first; kernel < witness.last; ++kernel) {
    if (kernel > from && seen.kernels[kernel].resumes) {
      end_at(kernel - 1, false);
      std::tie(from, is_whole) = std::pair(kernel, false);
    }
    const bool ends_whole = by_calls && seen.kernels[kernel].ends_step;
    if (!ends_whole && kernel + 1 < witness.last && kernel - from < most_kernels) continue;
    end_at(kernel, ends_whole);
    std::tie(from, is_whole) = std::pair(kernel, ends_whole);
  }
  return steps;
}

double time_in_holes(const Observations& seen, const Step& step) {
  Nanos time = 0;
  for (Index index = step.from + 1; index <= step.to; ++index)
    if (seen.kernels[index].follows_hole) time += seen.kernels[index].end - seen.kernels[index - 1].end;
  return static_cast<double>(time);
}

Index step_at(const std::vector<Step>& steps, Nanos time) {
  const auto step = std::ranges::upper_bound(steps, time, {}, [](const Step& one) { return one.period.end; });
  return step != steps.end() && step->period.start <= time ? static_cast<Index>(step - steps.begin())
                                                           : kNoIndex;
}

class CallMatcher {
 public:
  explicit CallMatcher(Graph& graph) : graph_(graph), call_of_kernel_(graph.edges.size()) {}

  // Like ranks run the same program, so they give a call the same number, whichever their communicators.
  void add(Index number) {
    const Timeline& timeline = graph_.seen.timelines[number];
    std::unordered_map<std::uint64_t, Index> count_in_step;
    Index last_step = kNoIndex;
    for (Index index = timeline.first; index < timeline.last; ++index) {
      const Kernel &kernel = graph_.seen.kernels[index],
                   &before = graph_.seen.kernels[index - (index > timeline.first)];
      const std::uint64_t context =
          mixed(mixed(mixed(1, timeline.stage), kernel.signature), before.signature);
      Call& call = call_for(mixed(mixed(context, kernel.number), before.number), number);
      Edge& edge = graph_.edges[index];
      const bool is_first = call.site == kNoIndex;
      if (is_first && number != graph_.seen.witness) edge.step = step_at(graph_.steps, kernel.arrival);
      if (!is_first) edge.step = call.step;
      if (std::exchange(last_step, edge.step) != edge.step) count_in_step.clear();
      const Index place = graph_.has_whole_steps ? count_in_step[context]++ : 0;
      if (is_first) call.site = sites_.try_emplace(mixed(context, place), sites_.size()).first->second;
      call.step = edge.step;
      edge.site = call.site;
      call_of_kernel_[index] = call.number;
    }
  }

  KernelGroups calls() {
    graph_.sites = static_cast<Index>(sites_.size());
    return {call_of_kernel_, static_cast<Index>(calls_.size())};
  }

 private:
  struct Call {
    Index number, last_timeline = kNoIndex, site = kNoIndex, step = kNoIndex;
  };

  // A rank can make the same call in several communicators.
  Call& call_for(std::uint64_t key, Index timeline) {
    for (;; ++key)
      if (Call& call = calls_.try_emplace(key, Call{static_cast<Index>(calls_.size())}).first->second;
          std::exchange(call.last_timeline, timeline) != timeline)
        return call;
  }

  Graph& graph_;
  std::unordered_map<std::uint64_t, Call> calls_;
  std::unordered_map<std::uint64_t, Index> sites_;
  std::vector<Index> call_of_kernel_;
};

}  // namespace

void add_steps(Graph& graph) {
  const Observations& seen = graph.seen;
  const Timeline& witness = seen.timelines[seen.witness];
  std::vector<Step>& steps = graph.steps;
  steps = cut(seen, /*by_calls=*/true, kNoIndex);
  std::vector<Index> sizes;
  for (const Step& step : steps)
    if (step.is_usual) sizes.push_back(step.to - step.from);
  const Index all = witness.last - witness.first, usual_size = sizes.empty() ? 0 : percentile(sizes, 50);
  graph.has_whole_steps =
      sizes.size() >= kLeastWholeSteps || (!sizes.empty() && usual_size < all / kPartsOfRun);
  // A long evaluation, or a phase with other calls, is cut up too.
  steps = graph.has_whole_steps ? cut(seen, /*by_calls=*/true, 4 * usual_size)
                                : cut(seen, /*by_calls=*/false, all / kPartsOfRun + 1);
  graph.kernels_in_step = usual_size;
  for (Step& step : steps) {
    step.is_usual &= graph.has_whole_steps && step.to - step.from == usual_size;
    step.hides_work =
        graph.has_whole_steps && !step.is_usual && 2 * time_in_holes(seen, step) > step.length();
  }
  if (seen.has_job_start)
    steps.erase(steps.begin(),
                steps.begin() + static_cast<std::ptrdiff_t>(std::min(kStartUpSteps, steps.size() / 4)));
  for (Index number = 0; number < steps.size(); ++number)
    for (Index kernel = steps[number].from + 1; kernel <= steps[number].to; ++kernel)
      graph.edges[kernel].step = number;
}

KernelGroups match_calls(Graph& graph) {
  CallMatcher matcher(graph);
  matcher.add(graph.seen.witness);
  for (Index timeline = 0; timeline < graph.seen.timelines.size(); ++timeline)
    if (timeline != graph.seen.witness) matcher.add(timeline);
  return matcher.calls();
}

}  // namespace ringside::analysis
