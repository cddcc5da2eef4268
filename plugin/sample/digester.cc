#include "plugin/sample/digester.h"

#include "common/base/percentile.h"
#include "common/model/arrival.h"

namespace ringside {
namespace {

constexpr Nanos kDigestLength = 2 * kSecond;
// A digest names only its longest stop, so it ends after one, if it is this long.
constexpr Nanos kShortestDigest = 250 * kMillisecond;
// The latest stay as they are, as what follows may show that they began an episode.
constexpr std::size_t kFreshDigests = 64, kDigestsJoinedAtOnce = 64;

// An operation that stays open must not hold up those behind it for ever.
constexpr std::size_t kMostCallsHeld = 16384;
constexpr Nanos kLongestHeld = 30 * kSecond;

constexpr std::size_t kLeastStepsCompared = 5, kStepsCompared = 31;
constexpr Nanos kUsualLastsFor = 10 * kMillisecond;
// A delay is well over what a busy host's scheduler causes. It is also this many times the usual jitter, and
// the excess of the two beside it.
constexpr Nanos kLeastDelay = 30 * kMillisecond, kDelayRatio = 3;

bool is_most_of(Nanos part, Nanos whole) { return 3 * part >= 2 * whole; }

}  // namespace

void Digester::on_task(const Event& task, const Communicator& comm) {
  using enum DigestedCall::Sight;
  if (is_stopped_ || is_open(task.flags) || comm.ranks == 1 ||
      (task.kind == Kind::kP2p && task.peer == task.rank))
    return;
  const bool has_times = is_timed(task.source, task.flags),
             is_alone = comm.nodes > 0 && comm.nodes == comm.ranks;
  const Arrival arrival = arrival_of(task);
  // Without stamps, a collective's network work also waits for the other GPUs of its node.
  const bool is_whole =
      task.source != Source::kProxy || (arrival.is_known && (is_alone || task.kind == Kind::kP2p));
  // Replays are reported from several threads, so the times of their reports are in no order.
  has_replays_ |= task.replay > 0;
  calls_.push({.order = has_replays_ && has_times ? task.end : task.origin,
               .arrival = has_times ? arrival.time : task.origin,
               .end = has_times ? task.end : task.origin,
               .comm = comm.hash,
               .bytes = task.bytes,
               .seq = static_cast<std::uint32_t>(task.seq),
               .peer = task.peer,
               .function = task.function,
               .sight = !has_times ? kOnlyCall
                        : is_whole ? kWhole
                                   : kOnlyEnd,
               .is_alone_on_node = is_alone});
  if (calls_.size() > kMostCallsHeld) take_calls(calls_.top().order + 1);
}

void Digester::take_calls(Nanos until) {
  for (; !calls_.empty() && calls_.top().order < until; calls_.pop()) {
    const auto [step, marker] = finder_.add(calls_.top());
    if (marker) change_marker(*marker);
    if (!step) continue;
    digest_held_step(excess_of(*step));
    held_ = *step;
  }
}

void Digester::change_marker(const StepFinder::NewMarker& marker) {
  digest_held_step(0);
  // What seemed to be delays were the longer parts of a step.
  for (std::size_t at = digests_.size();
       at-- > 0 && digests_[at].start_unix_ns >= marker.parts_since - kDigestLength;) {
    digests_[at] = {.start_unix_ns = digests_[at].start_unix_ns, .duration_ns = digests_[at].duration_ns};
    first_changed_ = std::min(first_changed_, at);
  }
  latest_steps_.clear();
  remembered_ = 0;
  usual_ = {};
  for (const Progress& step : marker.steps) remember(step, finder_.time());
}

void Digester::remember(const Progress& step, Nanos now) {
  if (latest_steps_.size() < kStepsCompared) latest_steps_.emplace_back();
  latest_steps_[remembered_++ % kStepsCompared] = step;
  if (remembered_ > kLeastStepsCompared && now - usual_.as_of < kUsualLastsFor) return;
  const auto percentile_of = [this](auto Progress::*part, int percent) {
    values_.clear();
    for (const Progress& one : latest_steps_) values_.push_back(static_cast<Nanos>(one.*part));
    return static_cast<std::remove_cvref_t<decltype(usual_.*part)>>(percentile(values_, percent));
  };
  usual_ = {{percentile_of(&Progress::time, 50), percentile_of(&Progress::own, 50),
             percentile_of(&Progress::in_nccl, 50), percentile_of(&Progress::calls, 50),
             percentile_of(&Progress::bytes, 50)},
            std::nullopt,
            percentile_of(&Progress::calls, 80),
            now};
  if (remembered_ < kLeastStepsCompared) return;
  values_.clear();
  for (std::size_t at = 1; at < latest_steps_.size(); ++at)
    values_.push_back(std::abs(latest_steps_[at].time - latest_steps_[at - 1].time));
  usual_.jitter = percentile(values_, 75);
}

// One call more or less may be a loss that is logged, or a barrier.
bool Digester::has_usual_calls(const Progress& step) const {
  return std::max(step.calls, usual_.calls) - std::min(step.calls, usual_.calls) <= 1 + usual_.calls / 4;
}

// A step that does other work has only the excess that one silence shows.
Nanos Digester::excess_of(const FoundStep& step) const {
  if (has_usual_calls(step)) return step.time - usual_.time;
  const Nanos excess = step.silence.length - usual_.time;
  return excess >= kLongDelay ? excess : 0;
}

void Digester::digest_held_step(Nanos excess_of_next) {
  if (!held_) return;
  const FoundStep step = *std::exchange(held_, std::nullopt);
  const Nanos excess = excess_of(step);
  // A far longer delay beside it, such as a checkpoint, is no part of it.
  const Nanos beside = std::max(excess_before_, excess_of_next < kDelayRatio * excess ? excess_of_next : 0);
  const bool is_delayed =
      usual_.jitter && excess >= std::max(kLeastDelay, kDelayRatio * std::max(*usual_.jitter, beside));
  ++steps_;
  excess_before_ = is_delayed ? 0 : excess;
  if (is_delayed) finder_.note_delayed_step();

  ringside_digest own{.start_unix_ns = step.end - step.time,
                      .duration_ns = static_cast<std::uint64_t>(step.time),
                      .is_timed = step.is_timed};
  if (usual_.jitter && has_usual_calls(step)) {
    const Progress& counted = is_delayed ? static_cast<const Progress&>(usual_) : step;
    own.steps = 1;
    own.calls = usual_.calls;
    own.bytes = usual_.bytes;
    own.step_ns = counted.time;
    own.own_ns = counted.own;
    own.nccl_ns = counted.in_nccl;
    own.jitter_ns = *usual_.jitter;
  }
  if (is_delayed) add_delay(step, excess, own);
  remember(step, step.end);

  // Time with no steps, such as a job's start, has digests of its own.
  const ringside_digest& open = digests_.back();
  if (own.steps > 0 && !have_like_steps(open, own) &&
      own.start_unix_ns - open.start_unix_ns >= kShortestDigest)
    begin_digest(own.start_unix_ns);
  join_to(digests_.back(), own);
  if (static_cast<Nanos>(digests_.back().duration_ns) >= (is_delayed ? kShortestDigest : kDigestLength))
    begin_digest(step.end);
}

bool Digester::Rhythm::is_planned(std::uint64_t step, bool has_more_calls) {
  const std::uint64_t since = step - std::exchange(last_step, step);
  const bool is_in_step = std::exchange(distance, since) == since;
  return (std::exchange(had_more_calls, has_more_calls) && has_more_calls) || is_in_step;
}

void Digester::add_delay(const FoundStep& step, Nanos lost, ringside_digest& digest) {
  const bool is_long = lost >= kLongDelay;
  const bool is_planned =
      (is_long ? long_delays_ : short_delays_).is_planned(steps_, step.calls > usual_.most_calls);
  digest.short_delays_are_planned = !is_long && is_planned;
  if (is_most_of(has_usual_calls(step) ? step.own - usual_.own : step.gap.length, lost)) {
    (!is_long     ? digest.short_stops
     : is_planned ? digest.planned_stops
                  : digest.stops) = one_delay(lost, step.gap.end);
    digest.comm = step.after_gap.comm;
    digest.seq = step.after_gap.seq;
    digest.function = static_cast<std::uint8_t>(step.after_gap.function);
    return;
  }
  if (is_most_of(step.in_nccl - usual_.in_nccl, lost)) {
    (is_long ? digest.long_waits_ns : digest.short_waits_ns) = lost;
  } else if (!is_long) {
    digest.short_unseen_ns = lost;
  }
  // Other work may well take that long.
  if (is_long && !is_planned && has_usual_calls(step)) digest.holds = one_delay(lost, step.silence.end);
}

void Digester::begin_digest(Nanos time) {
  if (!is_stopped_) digests_.back().duration_ns = time - digests_.back().start_unix_ns;
  if (digests_.size() >= RINGSIDE_MAP_DIGESTS - 1) {
    const std::vector fresh(digests_.end() - kFreshDigests, digests_.end());
    digests_.resize(digests_.size() - kFreshDigests);
    join_digests(digests_, digests_.size() - kDigestsJoinedAtOnce);
    digests_.insert(digests_.end(), fresh.begin(), fresh.end());
    first_changed_ = 0;
  }
  digests_.push_back({.start_unix_ns = time});
}

// The time since the last step may be a hang, so it has a digest of its own for now.
void Digester::write(Nanos now) {
  const std::size_t first_changed = std::exchange(first_changed_, digests_.size() - 1);
  const Nanos since = end_time_of(digests_.back());
  digests_.push_back(
      {.start_unix_ns = since, .duration_ns = static_cast<std::uint64_t>(std::max<Nanos>(now - since, 0))});
  map_.write_digests(digests_, first_changed, unix_offset_);
  if (!is_stopped_) digests_.pop_back();
}

void Digester::advance(Nanos now, Nanos tasks_until) {
  if (is_stopped_) return map_.write_digests(digests_, digests_.size(), unix_offset_);
  take_calls(std::max(tasks_until, now - kLongestHeld));
  write(now);
}

void Digester::stop(Nanos now) {
  if (is_stopped_) return;
  take_calls(kForever);
  digest_held_step(0);
  is_stopped_ = true;
  write(now);
}

void Digester::resume(Nanos now) {
  begin_digest(now);
  finder_ = {};
  is_stopped_ = false;
}

}  // namespace ringside
