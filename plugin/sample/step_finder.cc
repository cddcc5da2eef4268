#include "plugin/sample/step_finder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/hash.h"
#include "common/base/percentile.h"

namespace ringside {
namespace {

constexpr std::size_t kMostSeries = 1024;
// Calls that recur less often are an evaluation's, a checkpoint's, or those of a loss that is logged now and
// then. Such cycles repeat as well as steps do, and only their times and sizes tell them apart.
constexpr Nanos kLongestLayer = 100 * kMillisecond, kLongestMicrobatch = 4 * kSecond,
                kLongestStep = 60 * kSecond;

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

StepFinder::Series& StepFinder::note(std::uint64_t signature) {
  Series& series = series_[signature];
  series.latest[series.count++ % series.latest.size()] = {progress_, counts_};
  return series;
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
bool StepFinder::spans_more(const Series& series, bool is_of_gradients) const {
  if (series.count <= kRepeats || 2 * series.step(0).calls <= 3 * marker_.step.calls) return false;
  const Counts &now = series.before(0).counts, &first = series.before(kRepeats).counts;
  const bool is_often_odd = 5 * (now.odd_steps - first.odd_steps) >= 2 * (now.steps - first.steps);
  const Nanos longest = is_of_gradients || marker_.is_of_microbatch         ? kLongestStep
                        : is_often_odd || marker_.step.time < kLongestLayer ? kLongestMicrobatch
                                                                            : 0;
  if (series.step(0).time > longest) return false;
  for (std::size_t back = 0; back < kRepeats; ++back)
    if (series.before(back).counts.odd_steps == series.before(back + 1).counts.odd_steps) return false;
  return true;
}

std::optional<StepFinder::NewMarker> StepFinder::consider(const Series& series, Marker candidate,
                                                          bool is_of_gradients) {
  const bool is_lost = progress_.calls - step_began_.calls > (kRepeats + 1) * marker_.step.calls;
  const bool is_better = spans_more(series, is_of_gradients);
  if ((!is_lost && !is_better) || !series.is_steady()) return std::nullopt;
  ++counts_.odd_steps;
  marker_ = candidate;
  marker_.step = series.step(0);
  step_began_ = progress_;
  step_ = {};
  calls_hash_ = 0;
  const Nanos first = series.before(kRepeats).progress.time - series.step(kRepeats - 1).time;
  return NewMarker{{series.step(2), series.step(1), series.step(0)}, is_better ? first : kForever};
}

// A call that comes in every layer can still mark a step, where it comes after its longest absence.
StepFinder::Outcome StepFinder::add(const DigestedCall& call) {
  pass_time(call);
  if (series_.size() >= kMostSeries) forget_stalest();
  // The sizes of an all-to-all can vary.
  const bool is_exchange = is_p2p(call.function);
  const std::uint64_t signature = hash_words(call.comm, call.function, is_exchange ? call.peer : call.bytes);
  if (is_exchange || call.bytes > kLargestScalar) {
    ++place_;
    calls_hash_ = hash_words(calls_hash_, call.comm, call.function, call.peer);
  }
  Series& all = note(signature);
  const std::uint64_t with_absence = hash_words(signature, place_ - std::exchange(all.place, place_));
  const Series& after_absence = note(with_absence);
  if (marker_.signature == signature || marker_.signature == with_absence) {
    ++counts_.steps;
    counts_.odd_steps += std::exchange(calls_hash_before_, calls_hash_) != calls_hash_;
    calls_hash_ = 0;
    ended_ = std::exchange(step_, {});
    static_cast<Progress&>(ended_) = progress_ - std::exchange(step_began_, progress_);
    ended_.end = progress_.time;
    return {.step = &ended_};
  }
  const bool is_large =
      !is_exchange && call.bytes >= marker_.step.bytes / std::max<std::uint64_t>(marker_.step.calls, 1);
  if (auto marker = consider(all, {.signature = signature, .is_of_microbatch = is_exchange}, is_large))
    return {.marker = marker};
  return {.marker = consider(after_absence, {.signature = with_absence}, /*is_of_gradients=*/false)};
}

}  // namespace ringside
