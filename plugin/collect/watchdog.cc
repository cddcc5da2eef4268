#include "plugin/collect/watchdog.h"

#include <map>
#include <utility>

#include "common/base/text.h"
#include "plugin/base/interned_names.h"

namespace ringside {
namespace {

constexpr std::size_t kWaitsListed = 4;
// The collector looks in several times as often as this, unless the whole process stands still.
constexpr Nanos kLeastStandstill = 400 * kMillisecond;
constexpr std::size_t kStandstillsKept = 1024;

// The earliest open step for each thing that the stalled communicator waits for.
class Waits final : public EventSink {
 public:
  explicit Waits(const Event& stalled) : stalled_(stalled) {}

  void on_event(const Event& event, const Communicator& /*comm*/) override {
    if (event.kind != Kind::kProxyStep || !event.has(flag::kUnfinished) || event.comm != stalled_.comm)
      return;
    const bool local = event.waiting_for == kGpuWait || event.waiting_for == kFlushWait;
    const auto [place, is_new] = steps_.try_emplace({local, cause_of(event)}, event);
    if (!is_new && event.start < place->second.start) place->second = event;
  }
  void on_annotation(const Annotation& /*annotation*/) override {}

  std::string text() const {
    if (stalled_.has(flag::kApiOnly)) return "its NCCL call to return; a first call connects to its peers";
    if (steps_.empty() && stalled_.kind == Kind::kKernel)
      return "its kernel on channel " + std::to_string(stalled_.channel) +
             ", which has no network work; look at its peers on this node";
    if (steps_.empty())
      return "rank " + std::to_string(stalled_.peer) + " on channel " + std::to_string(stalled_.channel);
    std::string text;
    std::size_t listed = 0;
    for (const auto& [key, step] : steps_) {
      if (listed == kWaitsListed) return text + ", and " + std::to_string(steps_.size() - listed) + " more";
      text += (listed++ ? ", and for " : "") + key.second + " (channel " + std::to_string(step.channel) +
              ", step " + std::to_string(step.transfer.step) + ")";
    }
    return text;
  }

 private:
  static std::string cause_of(const Event& step) {
    const std::string peer = "rank " + std::to_string(step.peer);
    switch (step.waiting_for) {
      case kCreditWait: return "credit from " + peer;
      case kWireWait: return step.has(flag::kSend) ? peer + " to take data" : "data from " + peer;
      case kFlushWait: return "a GPUDirect flush";
      default: return "its own GPU";
    }
  }

  Event stalled_;
  std::map<std::pair<bool, std::string>, Event> steps_;  // waits on other ranks first
};

Nanos last_activity(Joiner& joiner) {
  Nanos last = 0;
  for (const auto& [id, comm] : joiner.communicators().all())
    last = std::max({last, comm.last_progress, comm.last_enqueued.unix_ns});
  return last;
}

}  // namespace

std::string describe_rank(int rank, const Communicator& comm) {
  const std::string text = "rank " + std::to_string(rank);
  if (comm.id == 0) return text + " of another process";
  return text + " of communicator " + hex(comm.hash) + (comm.name.empty() ? "" : " (" + comm.name + ")");
}

Nanos Watchdog::before(Nanos now, Nanos time) const {
  Nanos moment = now - time;
  for (const Span& standstill : standstills_) {
    if (standstill.end <= moment) break;
    moment -= standstill.end - standstill.start;
  }
  return moment;
}

bool Watchdog::is_about_to_report(const Joiner& joiner, Nanos now) const {
  return timeout_ != 0 && joiner.find_stalled({before(now, timeout_ - 2 * period()), reported_at_});
}

void Watchdog::await_end_of_wait(const Joiner& joiner, Nanos now) {
  if (const Event* oldest = joiner.find_stalled({now}))
    awaited_ = DumpedWait{oldest->comm, now, oldest->has(flag::kApiOnly)};
}

std::vector<control::CallCount> Watchdog::calls_if_idle(Joiner& joiner, Nanos now) {
  if (timeout_ == 0 || now < next_idle_check_) return {};
  next_idle_check_ = now + period();
  const Nanos since = last_activity(joiner);
  if (since > before(now, timeout_) || since == told_idle_since_ || joiner.find_stalled({now})) return {};
  told_idle_since_ = since;
  std::vector<control::CallCount> calls;
  for (const auto& [id, comm] : joiner.communicators().all())
    if (comm.info.nodes == 1 && !comm.info.closed && comm.collectives > 0)
      calls.push_back({comm.info.hash, comm.collectives});
  return calls;
}

std::optional<std::string> Watchdog::compare_calls(Joiner& joiner,
                                                   std::span<const control::CallCount> of_peer, Nanos now) {
  if (timeout_ == 0 || last_activity(joiner) > before(now, timeout_ / 2) || joiner.find_stalled({now}))
    return std::nullopt;
  for (const auto& [id, comm] : joiner.communicators().all()) {
    const auto peer = std::ranges::find(of_peer, comm.info.hash, &control::CallCount::comm);
    if (comm.info.closed || peer == of_peer.end() || peer->collectives <= comm.collectives) continue;
    awaited_ = DumpedWait{.comm = id, .dumped_at = now, .is_call = false, .is_absence = true};
    return "hang: " + describe_rank(comm.info.rank, comm.info) + " has called " +
           std::to_string(comm.collectives) + " collectives. A rank on its host has called " +
           std::to_string(peer->collectives) + ", and has done nothing since for " + duration_text(timeout_) +
           ".";
  }
  return std::nullopt;
}

bool Watchdog::wait_has_ended(Joiner& joiner) const {
  if (awaited_ && awaited_->is_absence)
    return joiner.communicators()[awaited_->comm].last_enqueued.unix_ns > awaited_->dumped_at;
  return awaited_ &&
         (awaited_->is_call || joiner.communicators()[awaited_->comm].last_progress > awaited_->dumped_at) &&
         !joiner.find_stalled({awaited_->dumped_at});
}

std::optional<std::string> Watchdog::check(Joiner& joiner, Nanos now) {
  if (const Nanos last = std::exchange(last_call_, now); last != 0 && now - last >= kLeastStandstill) {
    if (standstills_.size() == kStandstillsKept) standstills_.pop_back();
    standstills_.push_front({last, now});
  }
  if (timeout_ == 0 || now < next_check_) return std::nullopt;
  next_check_ = now + period();
  const Nanos since = before(now, timeout_);
  if (!joiner.find_stalled({since})) reported_at_ = 0;
  const Event* stalled = joiner.find_stalled({since, reported_at_});
  if (!stalled) return std::nullopt;
  reported_at_ = now;

  Waits waits(*stalled);
  joiner.show_open(now, waits);
  std::string what(stalled->function == Name::kNone ? "a proxy operation" : text_of(stalled->function));
  if (stalled->function != Name::kNone && !stalled->has(flag::kApiOnly))
    what += " seq " + std::to_string(stalled->seq);
  return "hang: " + what + " on " + describe_rank(stalled->rank, joiner.communicators()[stalled->comm].info) +
         " has made no progress for " + duration_text(timeout_) + ". It waits for " + waits.text() + ".";
}

}  // namespace ringside
