#include "plugin/sample/step_finder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/hash.h"
#include "common/base/percentile.h"

namespace ringside {
namespace {

constexpr std::size_t kMostSeries = 1024;
// A rarer call is taken to be a checkpoint's or an evaluation's. A scalar may be a loss that is logged only
// now and then.
constexpr Nanos kLongestStep = 60 * kSecond, kLongestStepOfScalar = 10 * kSecond;

bool is_scalar(const DigestedCall& call) { return call.bytes <= kLargestScalar && !is_p2p(call.function); }

}  // namespace

bool StepFinder::Series::is_steady() const {
  if (count < latest.size()) return false;
  const auto [least, most] = std::minmax({step(0).calls, step(1).calls, step(2).calls});
  return most - least <= 1 + least / 8;
}

void StepFinder::pass_time(const DigestedCall& call) {
  using enum DigestedCall::Sight;
  const Nanos before = progress_.calls == 0 ? call.arrival : progress_.time;
  if (const Nanos gap = call.arrival - before; gap > 0 && !is_in_hole_) {
    progress_.own += gap;
    if (gap > step_.gap.length)
      std::tie(step_.gap, step_.after_gap) = std::tuple(FoundStep::Longest{gap, call.arrival}, call);
  }
  if (call.sight == kWhole)
    progress_.in_nccl += std::max<Nanos>(call.end - std::max(call.arrival, before), 0);
  if (call.end - before > step_.silence.length) step_.silence = {call.end - before, call.end};
  is_in_hole_ = call.sight != kWhole && (call.sight == kOnlyCall || !call.is_alone_on_node);
  step_.is_timed |= call.sight != kOnlyCall;
  progress_.time = std::max(before, call.end);
  ++progress_.calls;
  progress_.bytes += call.bytes;
}

// With the call before it, as one that comes in every layer may still begin a step. The sizes of an
// all-to-all can vary.
std::uint64_t StepFinder::signature_of(const DigestedCall& call) {
  const std::uint64_t own = hash_words(call.comm, static_cast<std::uint64_t>(call.function),
                                       is_p2p(call.function) ? call.peer : call.bytes);
  return hash_words(own, is_scalar(call) ? context_ : std::exchange(context_, own));
}

void StepFinder::forget_stalest() {
  std::vector<std::uint64_t> places;
  places.reserve(series_.size());
  for (const auto& [signature, series] : series_) places.push_back(series.before(0).progress.calls);
  const std::uint64_t middle = percentile(places, 50);
  std::erase_if(series_,
                [middle](const auto& entry) { return entry.second.before(0).progress.calls <= middle; });
}

// Whether it recurs once for several of the marker's steps, of which one is always odd.
bool StepFinder::spans_more(const Series& series, const DigestedCall& call) const {
  const Progress step = series.step(0);
  if (2 * step.calls <= 3 * calls_of_step_ ||
      step.time > (is_scalar(call) ? kLongestStepOfScalar : kLongestStep))
    return false;
  for (std::size_t back = 0; back < kRepeats; ++back)
    if (series.before(back).odd_steps == series.before(back + 1).odd_steps) return false;
  return true;
}

StepFinder::Outcome StepFinder::add(const DigestedCall& call) {
  pass_time(call);
  if (series_.size() == kMostSeries) forget_stalest();
  const std::uint64_t signature = signature_of(call);
  Series& series = series_[signature];
  series.latest[series.count++ % series.latest.size()] = {progress_, odd_steps_};
  if (signature == marker_) {
    ended_ = std::exchange(step_, {});
    static_cast<Progress&>(ended_) = progress_ - std::exchange(step_began_, progress_);
    ended_.end = progress_.time;
    return {.step = &ended_};
  }
  if (!series.is_steady()) return {};
  const bool is_lost = progress_.calls - step_began_.calls > (kRepeats + 1) * calls_of_step_;
  const bool is_better = spans_more(series, call);
  if (!is_lost && !is_better) return {};
  ++odd_steps_;
  marker_ = signature;
  calls_of_step_ = series.step(0).calls;
  step_began_ = progress_;
  step_ = {};
  const Nanos first = series.before(kRepeats).progress.time - series.step(kRepeats - 1).time;
  return {.marker =
              NewMarker{{series.step(2), series.step(1), series.step(0)}, is_better ? first : kForever}};
}

}  // namespace ringside
