#include "analysis/observe/step_times.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLeastRepeats = 4, kMostRepeatsInStep = 256;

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

// One kind of call: when each ended, and its place among all the rank's calls.
struct Series {
  std::vector<const Op*> ops;
  std::vector<Nanos> ends, places;
  bool is_scalar = false;  // as for a loss, which may be logged only every few steps
};

std::vector<RankOp> calls_of(const Rank& rank) {
  std::vector<RankOp> ops;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.number != 0 && !op.shape->only_position && !op.shape->is_open() &&
          (op.shape->group_size == 1 || op.shape->opens_group))
        ops.push_back({member, &op});
  const auto has_span = [](const RankOp& one) {
    return one.op->shape->has_span() || one.op->shape->is_in_timed_group;
  };
  // A bare Broadcast has a span only in the steps in which that can be inferred.
  const auto is_timed = [&](const RankOp& one) { return has_span(one) && !one.op->shape->is_inferred; };
  if (std::ranges::any_of(ops, is_timed)) std::erase_if(ops, std::not_fn(is_timed));
  std::ranges::stable_sort(
      ops, {}, [](const RankOp& one) { return one.op->replay() > 0 ? one.op->end() : one.op->call; });
  return ops;
}

std::vector<Series> series_in(const std::vector<RankOp>& ops) {
  std::map<std::tuple<const CommMember*, Name, std::uint64_t, int>, std::size_t> numbers;
  std::vector<Series> all;
  for (Nanos place = 0; const auto& [member, op] : ops) {
    const Shape& shape = *op->shape;
    // The sizes of an all-to-all can vary.
    const auto [entry, is_new] = numbers.try_emplace(
        {member, shape.function, shape.group_size > 1 ? 0 : shape.bytes, shape.peer}, all.size());
    if (is_new) all.push_back({.is_scalar = shape.bytes <= kLargestScalar && shape.group_size == 1});
    all[entry->second].ops.push_back(op);
    all[entry->second].ends.push_back(op->end());
    all[entry->second].places.push_back(place++);
  }
  std::erase_if(all, [](const Series& series) { return series.ends.size() < kLeastRepeats; });
  for (Series& series : all) std::ranges::sort(series.ends);
  return all;
}

std::vector<Nanos> gaps_between(const std::vector<Nanos>& values) {
  std::vector<Nanos> gaps;
  for (std::size_t at = 1; at < values.size(); ++at) gaps.push_back(values[at] - values[at - 1]);
  return gaps;
}

// An evaluation sums a few numbers after each batch. A step's scalars may come in a row too, but with no
// computing between them.
bool is_evaluation(const Series& series, Nanos usual_gap) {
  std::vector<Nanos> places = gaps_between(series.places), times = gaps_between(series.ends);
  return series.is_scalar && percentile(places, 50) == 1 && 8 * percentile(times, 50) > usual_gap;
}

std::vector<Series> series_of_training(const Rank& rank) {
  const std::vector<RankOp> calls = calls_of(rank);
  std::vector<Series> all = series_in(calls);
  if (std::ranges::all_of(all, &Series::is_scalar)) return all;
  const Nanos usual_gap =
      time_within(rank.process->traced, {calls.front().op->end(), calls.back().op->end()}) /
      std::ssize(calls);
  std::set<const Op*> evaluations;
  for (const Series& series : all)
    if (is_evaluation(series, usual_gap)) evaluations.insert(series.ops.begin(), series.ops.end());
  if (evaluations.empty()) return all;
  return series_in(filtered(calls, [&](const RankOp& one) { return !evaluations.contains(one.op); }));
}

// Its longest quarter of gaps is left out, which a call in bursts needs to span the run.
double calls_spanned(const Series& series) {
  std::vector<Nanos> gaps = gaps_between(series.places);
  std::ranges::sort(gaps);
  return std::reduce(gaps.begin(), gaps.end() - std::ssize(gaps) / 4, 0.0);
}

// The rarest call that recurs through the run, and of those the last in a step. An evaluation's come in
// bursts.
const Series* marker_among(std::vector<Series>& all) {
  if (all.empty()) return nullptr;
  const double most = calls_spanned(*std::ranges::max_element(all, {}, calls_spanned));
  std::erase_if(all, [most](const Series& series) { return calls_spanned(series) <= most / 2; });
  if (std::ranges::count(all, false, &Series::is_scalar) > 1)
    std::erase_if(all, std::mem_fn(&Series::is_scalar));
  const Series* marker = &all.front();
  for (const Series& series : all)
    if (series.ends.size() <= marker->ends.size()) marker = &series;
  return marker;
}

// The part of the whole by which each gap differs from that which came so many before.
double unlikeness(const std::vector<Nanos>& gaps, std::size_t lag) {
  double difference = 0, whole = 1;
  for (std::size_t at = lag; at < gaps.size(); ++at) {
    difference += static_cast<double>(std::abs(gaps[at] - gaps[at - lag]));
    whole += static_cast<double>(gaps[at] + gaps[at - lag]);
  }
  return difference / whole;
}

// After how many the gaps repeat that closely, or 1 if they never do.
std::size_t period_of(const std::vector<Nanos>& gaps, double most_unlikeness) {
  for (std::size_t lag = 1; lag <= std::min(kMostRepeatsInStep, gaps.size() / kLeastRepeats); ++lag)
    if (unlikeness(gaps, lag) <= most_unlikeness) return lag;
  return 1;
}

// Evaluations may add a quarter to the calls. A pipeline's sends come as steadily as that within a step too.
// Where the order of calls shows no repeats, calls in a row may still come in bursts, with the computing
// between. With other kinds of call between them, a long gap is a stop.
std::size_t repeats_in_step(const Series& marker) {
  const std::vector<Nanos> places = gaps_between(marker.places), times = gaps_between(marker.ends);
  const std::size_t by_order =
      period_of(places, marker.ops.front()->shape->is_p2p() ? unlikeness(places, 1) / 2 : 0.25);
  const bool has_bursts =
      percentile(std::vector(places), 50) == 1 &&
      2 * percentile(std::vector(times), 25) < (marker.ends.back() - marker.ends.front()) / std::ssize(times);
  return by_order == 1 && has_bursts ? period_of(times, unlikeness(times, 1) / 2) : by_order;
}

}  // namespace

const Rank& witness_of(const Job& job) {
  const auto seen_of = [](const Rank& rank) {
    const auto is_timed = [](const CommMember* member) {
      return std::ranges::any_of(member->ops, [](const Op& op) { return op.shape->has_span(); });
    };
    return std::ranges::any_of(rank.members, is_timed) ? time_within(rank.process->traced, kAlways) : 0;
  };
  const double most = seen_of(*std::ranges::max_element(job.ranks, {}, seen_of));
  // Records begin and end a little apart.
  return *std::ranges::min_element(
      job.ranks, {}, [&](const Rank& rank) { return std::pair(seen_of(rank) < 0.9 * most, rank.number); });
}

std::vector<const Op*> last_calls_of_steps(const Rank& rank) {
  std::vector<Series> all = series_of_training(rank);
  const Series* marker = marker_among(all);
  if (!marker) return {};
  std::vector<const Op*> calls;
  for (std::size_t at = 0, repeats = repeats_in_step(*marker); at < marker->ops.size(); at += repeats)
    calls.push_back(marker->ops[at]);
  return calls;
}

StepTimes step_times(const Job& job) {
  if (job.ranks.empty() || job.is_sampled()) return {};
  const Rank& witness = witness_of(job);
  StepTimes times{counted_steps(*witness.process), true};
  if (!times.steps.empty()) return times;
  times.are_counted = false;
  const std::vector<const Op*> calls = last_calls_of_steps(witness);
  for (std::size_t at = 1; at < calls.size(); ++at)
    if (const Period step{calls[at - 1]->end(), calls[at]->end()};
        step.length() >= 0 && witness.process->has_traced(step))
      times.steps.push_back(step);
  return times;
}

}  // namespace ringside::analysis
