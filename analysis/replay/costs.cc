#include "analysis/replay/costs.h"

#include <numeric>

namespace ringside::analysis {
namespace {

constexpr std::size_t kLeastStepsWithout = 5;
// The graph itself can be wrong. Under real PyTorch, most estimates are within this part of the truth.
constexpr double kModelError = 0.2;

using StepTimes = std::vector<double>;

double sum_of(const StepTimes& times) { return std::reduce(times.begin(), times.end()); }

using Faults = std::span<const Fault* const>;

std::vector<const Fault*> all_but(const Fault* fault, Faults faults) {
  return filtered(faults, [fault](const Fault* other) { return other != fault; });
}

double time_after(Replay& replay, Faults mended, Faults unmended, Guess guess) {
  const StepTimes& real = replay.as_it_ran(guess);
  StepTimes times = mended.empty() ? real : replay.run(mends_of(mended), guess, mends_of(unmended));
  for (const Fault* fault : unmended)
    for (const Index step : fault->steps)
      times[step] = std::max(times[step], std::min(fault->least_step, real[step]));
  return sum_of(times);
}

struct Gains {
  std::vector<double> first, last;  // of each fault, if it is mended before all the others, or after them
  StepTimes of_all;

  double share_of(std::size_t fault) const {
    const double all = sum_of(first) + sum_of(last);
    return all > 0 ? sum_of(of_all) * std::max(first[fault] + last[fault], 0.0) / all : 0;
  }
};

Gains gains_of(Replay& replay, Faults faults, Guess guess) {
  Gains gains{.of_all = replay.as_it_ran(guess)};
  const StepTimes best = replay.run(mends_of(faults), guess);
  const double as_it_is = sum_of(gains.of_all);
  for (std::size_t step = 0; step < best.size(); ++step) gains.of_all[step] -= best[step];
  for (const Fault* const& fault : faults) {
    const std::vector<const Fault*> others = all_but(fault, faults);
    gains.first.push_back(as_it_is -
                          (others.empty() ? sum_of(best) : time_after(replay, {&fault, 1}, others, guess)));
    gains.last.push_back(time_after(replay, others, {&fault, 1}, guess) - sum_of(best));
  }
  return gains;
}

// The steps with a fault, or those without it.
struct StepSample {
  double count = 0, time = 0, squares = 0, gain = 0;

  double variance_of_mean() const {
    return (squares - time * time / count) / std::max(count - 1, 1.0) / count;
  }
};

// The replay says by how much steps with the fault should be longer than those without, and their times
// correct it. They do not show how it shares that with other faults, so that part of the range stays.
std::optional<Cost> measured(const Graph& graph, const Fault& fault, const Cost& estimate,
                             const StepTimes& gains) {
  const auto sample_of = [&](const std::vector<Index>& steps) {
    StepSample sample;
    for (const Index number : steps)
      if (const double time = graph.steps[number].length(); graph.steps[number].is_usual)
        sample = {sample.count + 1, sample.time + time, sample.squares + time * time,
                  sample.gain + gains[number]};
    return sample;
  };
  // A few steps at the end of the run do not show that the fault was over.
  const auto after =
      std::ranges::upper_bound(fault.steps_without, fault.steps.empty() ? 0 : fault.steps.back());
  const bool is_over = fault.steps_without.end() - after >= std::ptrdiff_t{kLeastStepsWithout};
  const StepSample with = sample_of(fault.steps),
                   without =
                       sample_of({fault.steps_without.begin(), is_over ? fault.steps_without.end() : after});
  if (with.count == 0 || without.count < kLeastStepsWithout) return std::nullopt;
  const double expected = with.gain / with.count - without.gain / without.count,
               found = with.time / with.count - without.time / without.count;
  // A few stops are all there are, and no sample of many.
  const double error =
      2 *
      std::sqrt(std::max(
          without.variance_of_mean() + (with.count < kLeastStepsWithout ? 0 : with.variance_of_mean()), 0.0));
  // Another fault may fill the other steps, their times may vary too much, or the job itself may have
  // changed.
  const double own = estimate.likely / static_cast<double>(fault.steps.size());
  if (expected <= own / 2 || error > expected / 2 || found > 3 * expected || found < expected / 4)
    return std::nullopt;
  double all_gain = 0;
  for (const Index number : fault.steps) all_gain += gains[number];
  all_gain = std::max(all_gain, estimate.likely);
  // In other steps, as with an evaluation, the replay is off by as much. They lose at least the same share.
  const auto scaled = [&](double difference) {
    const double corrected = all_gain + (difference - expected) * static_cast<double>(fault.steps.size());
    const double by_share = difference / expected * with.gain / with.time * graph.time_in(fault.steps);
    return std::max({corrected, by_share, 0.0}) / all_gain;
  };
  return Cost{.least = estimate.least * scaled(found - error),
              .likely = estimate.likely * scaled(found),
              .most = estimate.most * scaled(found + error),
              .is_measured = true,
              .alone = estimate.alone * scaled(found)};
}

}  // namespace

std::vector<const Mend*> mends_of(Faults faults) {
  return transformed(faults, [](const Fault* fault) { return &fault->mend; });
}

std::vector<double> least_costs(Replay& replay, Faults faults) {
  // The doubt about how much a certain fault costs must not hide another.
  std::vector<Fault> certain;
  certain.reserve(faults.size());
  const std::vector<const Fault*> settled = transformed(faults, [&](const Fault* fault) -> const Fault* {
    if (!fault->is_certain) return fault;
    for (Saving& saving : certain.emplace_back(*fault).mend)
      saving.transfer += std::exchange(saving.hidden_transfer, 0);
    return &certain.back();
  });
  std::map<Guess, double> best;
  std::vector<double> costs;
  for (const Fault* fault : faults) {
    const Guess guess = fault->is_certain ? Guess::kLikely : Guess::kLeastGain;
    const Faults all = fault->is_certain ? faults : settled;
    if (!best.contains(guess)) best[guess] = sum_of(replay.run(mends_of(all), guess));
    costs.push_back(time_after(replay, all_but(fault, all), {&fault, 1}, guess) - best[guess]);
  }
  return costs;
}

double least_cost_after(Replay& replay, std::vector<const Mend*> mends, const Fault& fault) {
  const auto time_of_steps = [&] {
    const std::vector<double> times = replay.run(mends, Guess::kLeastGain);
    return sum_of(transformed(fault.steps, [&](Index step) { return times[step]; }));
  };
  const double before = time_of_steps();
  mends.push_back(&fault.mend);
  return (1 - time_of_steps() / std::max(before, 1.0)) * replay.graph().time_in(fault.steps);
}

std::vector<Cost> costs_of(Replay& replay, Faults faults) {
  if (faults.empty()) return {};
  const bool has_ranges = replay.has_ranges(mends_of(faults));
  const Gains likely = gains_of(replay, faults, Guess::kLikely),
              least = has_ranges ? gains_of(replay, faults, Guess::kLeastGain) : likely,
              most = has_ranges ? gains_of(replay, faults, Guess::kMostGain) : likely;
  std::vector<Cost> costs;
  for (std::size_t at = 0; at < faults.size(); ++at) {
    const double share = likely.share_of(at);
    const Cost shared{.least = std::max(std::min({likely.first[at], likely.last[at], share}), 0.0),
                      .likely = share,
                      .most = std::max({likely.first[at], likely.last[at], share}),
                      .alone = std::max(likely.first[at], 0.0)};
    Cost estimate = shared;
    estimate.least = std::max(std::min({least.first[at], least.last[at], share * (1 - kModelError)}), 0.0);
    estimate.most = std::max({most.first[at], most.last[at], share * (1 + kModelError)});
    costs.push_back(measured(replay.graph(), *faults[at], shared, likely.of_all).value_or(estimate));
  }
  return costs;
}

}  // namespace ringside::analysis
