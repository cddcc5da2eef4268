#include "analysis/detect/step_noise.h"

#include <cmath>

#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// From one end to the next of the call that the rank repeats least often.
std::vector<Period> steps_between_meetings(const Rank& rank, const JobLateness& lateness) {
  std::map<std::tuple<unsigned, Name, std::uint64_t>, std::vector<Nanos>> series;
  for (const CommMember* member : rank.members)
    for (const Lateness& arrival : lateness.at(member).to_meetings)
      series[{member->viewer_pid, arrival.rank_op.op->shape->function, arrival.rank_op.op->shape->bytes}]
          .push_back(arrival.rank_op.op->end());
  std::vector<Period> longest;
  Nanos longest_typical = 0;
  for (const auto& [call, ends] : series) {
    std::vector<Period> steps;
    std::vector<Nanos> lengths;
    for (std::size_t index = 1; index < ends.size(); ++index)
      if (const Period step{ends[index - 1], ends[index]}; rank.process->has_traced(step))
        lengths.push_back(steps.emplace_back(step).length());
    if (steps.size() < threshold::kLeastArrivals || percentile(lengths, 50) <= longest_typical) continue;
    longest_typical = percentile(lengths, 50);
    longest = std::move(steps);
  }
  return longest;
}

}  // namespace

StepNoise noise_in_own_time(const Job& job, const Timing& timing) {
  // The median distance between two draws from a normal distribution, in standard deviations.
  constexpr double kMedianDistance = 0.954;
  std::vector<double> shares, sums;
  for (const Rank& rank : job.ranks) {
    const Straggler* straggler = timing.stragglers.of(rank);
    const std::vector<Period> steps =
        straggler ? steps_between_meetings(rank, timing.lateness) : std::vector<Period>();
    if (steps.empty()) continue;
    const auto own_time = [&](Period step) {
      return static_cast<double>(step.length()) - time_within(straggler->in_nccl, step);
    };
    std::vector<double> distances;
    for (std::size_t index = 1; index < steps.size(); ++index)
      distances.push_back(std::abs(own_time(steps[index]) - own_time(steps[index - 1])));
    const double deviation = percentile(distances, 50) / kMedianDistance,
                 count = static_cast<double>(steps.size());
    shares.push_back(deviation * count / straggler->span);
    sums.push_back(deviation * std::sqrt(count));
  }
  if (sums.empty()) return {};
  return {percentile(shares, 50), percentile(sums, 50)};
}

}  // namespace ringside::analysis
