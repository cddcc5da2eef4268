#include "plugin/probes/lulls.h"

#include <algorithm>
#include <optional>

#include "plugin/base/interned_names.h"

namespace ringside {
namespace {

// The step that moves first need not be the first to end.
constexpr std::size_t kMostMoves = 256;
constexpr Nanos kTimeForMoves = kLeastLull / 4;

}  // namespace

void Lulls::look_at(const Event& step, const Communicator& comm) {
  if (step.has(flag::kUnfinished)) return;
  if (!moves_.empty() && (step.end > resumed_at_ + kTimeForMoves || moves_.size() >= kMostMoves)) conclude();
  if (moves_.empty()) {
    if (last_.time == 0 || step.end < last_.time + kLeastLull) return note_progress(step.end, step.task);
    before_lull_ = last_;
    resumed_at_ = step.end;
  }
  const bool sends = step.has(flag::kSend);
  Nanos time = step.start, waiting_since = step.task == before_lull_.task ? before_lull_.time : kForever;
  for (const Wait wait : waits_of_step(sends)) {
    time += step.waits[wait];
    // What the network had ready is no news.
    if (wait == kGpuWait || step.waits[wait] >= kLeastLull / 2)
      moves_.push_back({time, wait == kGpuWait, waiting_since, step.function, comm.hash, step.seq});
    if (sends && wait == kGpuWait) waiting_since = std::min(waiting_since, time);
  }
  if (step.end > last_.time) note_progress(step.end, step.task);
  look_from_ = 0;
}

// A rank may compute and then wait, with no step's end between, so the last quiet time is the one that
// counts.
void Lulls::conclude() {
  std::ranges::sort(moves_, {}, &Move::time);
  std::optional<Reading> lull;
  Nanos previous = before_lull_.time;
  for (auto move = moves_.begin(); move != moves_.end(); previous = std::max(previous, (move++)->time)) {
    if (move->time - previous < kLeastLull) continue;
    const auto waiter = std::find_if(
        move, moves_.end(), [previous](const Move& later) { return later.waiting_since <= previous; });
    const bool has_waited = waiter != moves_.end();
    const Move& named = has_waited ? *waiter : *move;
    const Measure measure = has_waited ? (move->by_gpu ? Measure::kLullOfGpuInWait : Measure::kLullInWait)
                                       : (move->by_gpu ? Measure::kLullOfGpu : Measure::kLullOfNetwork);
    lull = {measure,    std::string(text_of(named.function)), previous, move->time,
            named.comm, static_cast<std::uint32_t>(named.seq)};
  }
  if (lull) emit_(*lull);
  moves_.clear();
  look_from_ = last_.time + kLeastLull;
}

void Lulls::on_call(Nanos time) {
  if (last_call_ != 0 && time - last_call_ >= kLeastLull)
    emit_({Measure::kLullOfCalls, "", last_call_, time});
  last_call_ = std::max(last_call_, time);
}

void Lulls::advance(Nanos now) {
  if (!moves_.empty() && now > resumed_at_ + kTimeForMoves) conclude();
}

}  // namespace ringside
