#include "analysis/job/step_times.h"

#include <algorithm>
#include <cmath>

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLeastRepeats = 4, kMostRepeatsInStep = 64;

std::vector<Period> counted_steps(const Process& process) {
  std::map<Nanos, Period> by_end;
  for (const CaptureHeader& capture : process.captures)
    for (const TrainingStep& step : capture.training_steps) by_end[step.period.end] = step.period;
  // A dump may repeat a trace's, by another reading of the clock.
  std::vector<Period> steps;
  for (const auto& [end, period] : by_end)
    if (steps.empty() || period.start + period.length() / 2 > steps.back().end) steps.push_back(period);
  return steps;
}

// The ends of the rarest call that recurs through the run. Calls of an evaluation come in bursts.
std::vector<Nanos> ends_of_marker(const Rank& rank) {
  std::map<std::tuple<unsigned, Name, std::uint64_t, int>, std::vector<Nanos>> series;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.number != 0 && !op.shape->only_position && !op.shape->is_open())
        series[{member->viewer_pid, op.shape->function, op.shape->bytes, op.shape->peer}].push_back(op.end());
  std::vector<Nanos> marker;
  double best_cover = 0;
  for (auto& [call, ends] : series) {
    if (ends.size() < kLeastRepeats) continue;
    std::ranges::sort(ends);
    std::vector<Period> gaps;
    for (std::size_t index = 1; index < ends.size(); ++index) gaps.push_back({ends[index - 1], ends[index]});
    // Its longest quarter of gaps is left out, which a call in bursts needs to span the run.
    std::ranges::sort(gaps, {}, &Period::length);
    double cover = 0;
    for (const Period& gap : std::span(gaps).first(gaps.size() - gaps.size() / 4))
      cover += static_cast<double>(gap.length());
    const bool is_as_steady = cover > best_cover / 2 && ends.size() < marker.size();
    if (cover > 2 * best_cover || is_as_steady) marker = ends;
    best_cover = std::max(best_cover, cover);
  }
  return marker;
}

bool comes_in_bursts(const std::vector<Nanos>& ends) {
  std::vector<Nanos> gaps;
  for (std::size_t at = 1; at < ends.size(); ++at) gaps.push_back(ends[at] - ends[at - 1]);
  return !gaps.empty() && 2 * percentile(gaps, 25) < (ends.back() - ends.front()) / std::ssize(gaps);
}

// One call may come several times in a step, with the computing before them. Then its gaps repeat after that
// many.
std::size_t repeats_in_step(const std::vector<Nanos>& ends) {
  if (!comes_in_bursts(ends)) return 1;
  std::vector<double> unlikeness;
  for (std::size_t lag = 1; lag <= std::min(kMostRepeatsInStep, ends.size() / kLeastRepeats); ++lag) {
    double sum = 0;
    for (std::size_t at = lag + 1; at < ends.size(); ++at) {
      const auto own = static_cast<double>(ends[at] - ends[at - 1]),
                 earlier = static_cast<double>(ends[at - lag] - ends[at - lag - 1]);
      sum += std::abs(own - earlier) / std::max(own + earlier, 1.0);
    }
    unlikeness.push_back(sum / static_cast<double>(ends.size() - lag - 1));
  }
  if (unlikeness.empty()) return 1;
  constexpr double kJitter = 0.02;
  const double near_best = 2 * std::ranges::min(unlikeness) + kJitter;
  return 1 + (std::ranges::find_if(unlikeness, [&](double one) { return one <= near_best; }) -
              unlikeness.begin());
}

}  // namespace

StepTimes step_times(const Job& job) {
  if (job.ranks.empty() || job.is_sampled()) return {};
  const auto merit = [](const Rank& rank) {
    const auto is_timed = [](const CommMember* member) {
      return std::ranges::any_of(member->ops, [](const Op& op) { return op.shape->has_span(); });
    };
    return std::pair(std::ranges::any_of(rank.members, is_timed), -rank.number);
  };
  const Rank& witness = *std::ranges::max_element(job.ranks, {}, merit);
  StepTimes times{&witness, counted_steps(*witness.process), true};
  if (!times.steps.empty()) return times;
  times.are_counted = false;
  const std::vector<Nanos> ends = ends_of_marker(witness);
  const std::size_t repeats = repeats_in_step(ends);
  for (std::size_t at = repeats; at < ends.size(); at += repeats)
    if (const Period step{ends[at - repeats], ends[at]}; witness.process->has_traced(step))
      times.steps.push_back(step);
  return times;
}

}  // namespace ringside::analysis
