#include "analysis/report/step_time.h"

#include <cmath>

#include "analysis/observe/step_times.h"
#include "analysis/pace/episodes.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostPoints = 300;

StepTime::Point point_of(std::span<const Period> steps) {
  StepTime::Point point{steps.front().start, steps.back().end, 0, 0};
  for (const Period& step : steps) {
    point.mean += static_cast<double>(step.length()) / static_cast<double>(steps.size());
    point.longest = std::max(point.longest, static_cast<double>(step.length()));
  }
  return point;
}

std::optional<StepTime> from_steps(const StepTimes& times) {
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

double digested_steps_in(const std::vector<Period>& steps, Digests digests) {
  std::vector<double> ratios;
  for (const Period& step : steps)
    if (const Digests own = overlapping(digests, step); !own.empty() && own.front().step_ns > 0)
      ratios.push_back(static_cast<double>(step.length()) / step_time_in(own.front()));
  const double ratio = ratios.empty() ? 1 : std::max(percentile(ratios, 50), 1e-6);
  return ratio >= 1 ? std::round(ratio) : 1 / std::round(1 / ratio);
}

StepTime from_digests(std::vector<ringside_digest> digests, Period asked, double in_step, bool are_counted) {
  join_digests(digests, kMostPoints);
  StepTime result{.are_counted = are_counted};
  double all_steps = 0;
  for (const ringside_digest& digest : digests) {
    if (digest.steps == 0) continue;
    const double steps = static_cast<double>(digest.steps) / in_step,
                 usual = static_cast<double>(digest.step_ns) / steps;
    const Period period{std::max(digest.start_unix_ns, asked.start),
                        std::min(end_time_of(digest), asked.end)};
    const Nanos longest = std::max({longest_of(digest.stops), longest_of(digest.planned_stops),
                                    longest_of(digest.holds), longest_of(digest.short_stops)});
    const double mean = usual + static_cast<double>(short_delays_ns(digest)) / steps;
    result.timeline.push_back(
        {period.start, period.end, mean, std::max(mean, usual + static_cast<double>(longest))});
    const double part = static_cast<double>(period.length()) / static_cast<double>(digest.duration_ns);
    result.mean += part * static_cast<double>(digest.step_ns + all_delays_ns(digest));
    all_steps += part * steps;
  }
  result.mean /= std::max(all_steps, 1.0);
  result.steps = std::llround(all_steps);
  return result;
}

}  // namespace

std::optional<StepTime> step_time_of(const Job& job, Period asked) {
  const StepTimes times = step_times(job);
  const std::vector<const Process*> witnesses = pace_witnesses(job);
  const Digests digests = witnesses.empty() ? Digests() : overlapping(witnesses.front()->digests, asked);
  double digested = 0;
  for (const ringside_digest& digest : digests)
    digested += static_cast<double>(digest.step_ns) *
                static_cast<double>(overlap_of(period_of(digest), asked)) /
                static_cast<double>(digest.duration_ns);
  if (time_within(united(times.steps), kAlways) >= 0.9 * digested) return from_steps(times);
  return from_digests({digests.begin(), digests.end()}, asked, digested_steps_in(times.steps, digests),
                      times.are_counted);
}

double digested_steps_in_step(const Job& job) {
  return digested_steps_in(step_times(job).steps, pace_witnesses(job).front()->digests);
}

}  // namespace ringside::analysis
