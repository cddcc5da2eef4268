// Follows one real step back from its end, always to the event that came last.
#include "analysis/replay/breakdown.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostRows = 16, kMostKernelsInRow = 400;

struct PathPart {
  Index timeline;
  Period period;
  bool is_transfer;
};

Index last_to_arrive(const Observations& seen, Index index) {
  const Kernel& kernel = seen.kernels[index];
  if (kernel.meeting == kNoIndex || kernel.wait == 0) return index;
  return std::ranges::max(seen.kernels_in(kernel.meeting), {}, [&](Index one) {
    return std::pair(seen.kernels[one].meeting == kernel.meeting ? -seen.kernels[one].wait : 0,
                     seen.kernels[one].arrival);
  });
}

std::vector<PathPart> critical_path(const Graph& graph, const Step& step) {
  const std::vector<Kernel>& kernels = graph.seen.kernels;
  std::vector<PathPart> path;
  Index index = step.to;
  Nanos time = step.period.end;
  const auto go_back_to = [&](Nanos from, bool is_transfer) {
    from = std::clamp(from, step.period.start, time);
    if (from < time)
      path.push_back({kernels[index].timeline, {from, std::exchange(time, from)}, is_transfer});
  };
  bool is_end = true;
  for (std::size_t turns = 0; time > step.period.start && turns < kMostRows * kMostKernelsInRow; ++turns) {
    if (is_end) {
      go_back_to(kernels[index].arrival + static_cast<Nanos>(kernels[index].wait), true);
      index = last_to_arrive(graph.seen, index);
    }
    const Edge& edge = graph.edges[index];
    const Events events = edge.sight == Edge::Sight::kQueued ? end_of(edge.queued_behind) : edge.after;
    std::tuple<Nanos, Index, bool> latest{-kForever, index, false};
    latest_of(events, index, [&](Index one, bool of_end) {
      latest = std::max(latest, {of_end ? kernels[one].end : kernels[one].arrival, one, of_end});
      return std::get<Nanos>(latest);
    });
    if (edge.after_sibling != kNoIndex)
      latest = std::max(latest, {kernels[edge.after_sibling].end, edge.after_sibling, true});
    go_back_to(std::get<Nanos>(latest), false);
    std::tie(std::ignore, index, is_end) = latest;
  }
  std::ranges::reverse(path);
  return path;
}

// The suspects, those on the path, and then some from all over the job.
std::set<Index> timelines_to_draw(const Observations& seen, const std::vector<PathPart>& path,
                                  std::span<const int> suspects) {
  std::set<Index> drawn;
  for (Index timeline = 0; timeline < seen.timelines.size() && drawn.size() < kMostRows / 4; ++timeline)
    if (std::ranges::binary_search(suspects, seen.timelines[timeline].rank->number)) drawn.insert(timeline);
  for (const PathPart& part : path)
    if (drawn.size() < kMostRows) drawn.insert(part.timeline);
  for (std::size_t row = 0; row < kMostRows && drawn.size() < kMostRows; ++row)
    drawn.insert(static_cast<Index>(row * seen.timelines.size() / kMostRows));
  return drawn;
}

}  // namespace

DrawnStep draw_slow_step(const Graph& graph, std::vector<Index> steps, std::span<const int> suspects) {
  const Observations& seen = graph.seen;
  const auto is_usual = [&](Index step) { return graph.steps[step].is_usual; };
  if (std::ranges::any_of(steps, is_usual)) std::erase_if(steps, std::not_fn(is_usual));
  std::ranges::sort(steps, {}, [&](Index step) { return graph.steps[step].length(); });
  const Step& step = graph.steps[steps[steps.size() * 3 / 4]];
  const auto in_step = [&](Nanos time) {
    return std::clamp(time, step.period.start, step.period.end) - step.period.start;
  };
  const std::vector<PathPart> path = critical_path(graph, step);

  DrawnStep drawn{step.period};
  for (const auto& [timeline, period, is_transfer] : path)
    drawn.critical_path.push_back(
        {seen.timelines[timeline].rank->number, in_step(period.start), in_step(period.end), is_transfer});
  for (const Index timeline : timelines_to_draw(seen, path, suspects)) {
    DrawnStep::Row& row = drawn.rows.emplace_back(DrawnStep::Row{seen.timelines[timeline].rank->number});
    for (const Kernel& kernel : seen.kernels_of(seen.timelines[timeline]))
      if (kernel.end > step.period.start && kernel.arrival < step.period.end &&
          row.kernels.size() < kMostKernelsInRow)
        row.kernels.push_back(
            {std::string(seen.job->names[kernel.op->shape->function]), in_step(kernel.arrival),
             in_step(kernel.arrival + static_cast<Nanos>(kernel.wait)), in_step(kernel.end)});
  }
  std::ranges::sort(drawn.rows, {}, &DrawnStep::Row::rank);
  return drawn;
}

}  // namespace ringside::analysis
