#include "analysis/report/step_time.h"

#include "analysis/observe/step_times.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostPoints = 300;

StepTime::Point point_of(std::span<const Period> steps) {
  StepTime::Point point{steps.back().end, 0, 0};
  for (const Period& step : steps) {
    point.mean += static_cast<double>(step.length()) / static_cast<double>(steps.size());
    point.longest = std::max(point.longest, static_cast<double>(step.length()));
  }
  return point;
}

}  // namespace

std::optional<StepTime> step_time_of(const Job& job) {
  const StepTimes times = step_times(job);
  const std::span<const Period> steps = times.steps;
  if (steps.empty()) return std::nullopt;
  // The first may hold a job's start.
  StepTime result{
      point_of(steps.subspan(steps.size() > 1 ? 1 : 0)).mean, steps.size(), times.are_counted, {}};
  const std::size_t together = (steps.size() + kMostPoints - 1) / kMostPoints;
  for (std::size_t first = 0; first < steps.size(); first += together)
    result.timeline.push_back(point_of(steps.subspan(first, std::min(together, steps.size() - first))));
  return result;
}

}  // namespace ringside::analysis
