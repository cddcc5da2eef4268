// All ranks slow down together. That names nobody, and may be meant, as when the batch grows.
#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/episodes.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/step_times.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

template <typename Measure>
double percentile_of(std::span<const Period> steps, int percent, Measure measure) {
  std::vector<double> values;
  values.reserve(steps.size());
  for (const Period& step : steps) values.push_back(static_cast<double>(std::invoke(measure, step)));
  return percentile(values, percent);
}

}  // namespace

void doubt_slowdown(const Job& job, const Timing& timing, Verdict& verdict) {
  if (!verdict.findings.empty()) return;
  const StepTimes times = step_times(job);
  const std::span<const Period> steps = times.steps;
  if (steps.size() < 2 * threshold::kLeastEpisodeArrivals) return;
  const double at_first = percentile_of(steps.first(threshold::kLeastEpisodeArrivals), 50, &Period::length);
  const double slow_from = at_first / (1 - threshold::kLeastEpisodeCost);
  const auto slow = best_stretch(
      steps, [&](Period step) { return static_cast<double>(step.length()) > slow_from ? 1 : -1; });
  const auto before = steps.first(slow.data() - steps.data());
  if (std::min(slow.size(), before.size()) < threshold::kLeastEpisodeArrivals ||
      percentile_of(slow, 25, &Period::length) <= percentile_of(before, 75, &Period::length))
    return;
  const Straggler* witness = timing.stragglers.of(*times.witness);
  const auto in_nccl = [&](Period step) { return witness ? time_within(witness->in_nccl, step) : 0; };
  verdict.add(doubt::Slowdown{.period = {slow.front().start, slow.back().end},
                              .step_before_ns = percentile_of(before, 50, &Period::length),
                              .step_ns = percentile_of(slow, 50, &Period::length),
                              .in_nccl_before_ns = percentile_of(before, 50, in_nccl),
                              .in_nccl_ns = percentile_of(slow, 50, in_nccl),
                              .lasts = steps.data() + steps.size() - (slow.data() + slow.size()) <
                                       static_cast<std::ptrdiff_t>(threshold::kLeastArrivals)});
}

}  // namespace ringside::analysis
