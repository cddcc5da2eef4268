#include "plugin/sample/summarizer.h"

namespace ringside {
namespace {

// Parts of a period's room.
constexpr std::uint32_t kMessageParts = 3, kLocalCallParts = 6, kOpenParts = 8;

}  // namespace

Summarizer::Window& Summarizer::find_window(Nanos unix_time) {
  const auto period = static_cast<std::uint64_t>(std::max<Nanos>(unix_time, 0) / kSummaryPeriod);
  const Nanos start = static_cast<Nanos>(period) * kSummaryPeriod;
  Window& window = windows_[period % windows_.size()];
  if (window.start == start) return window;
  const Window before = windows_[newest_];
  window = {.start = start, .cutoff = start + kSummaryPeriod};
  // One that is far older shows that the wall clock was set back.
  if (start > before.start || before.start - start >= std::ssize(windows_) * kSummaryPeriod) {
    newest_ = period % windows_.size();
    level_ = std::min<unsigned>(std::bit_width(before.offered / (room() / kMessageParts + 1)), kDeepestLevel);
  }
  return window;
}

void Summarizer::cut_off(Window& window, Nanos unix_time) {
  if (unix_time >= window.cutoff) return;
  window.cutoff = std::max(unix_time, window.start);
  map_.append(summary_of(RINGSIDE_SUMMARY_GAP, window.cutoff, window.end()));
}

// Events come a little out of order, so those from before the cutoff have some room beyond the usual.
bool Summarizer::take_room(Window& window, Nanos time) {
  const Nanos unix_time = time + unix_offset_;
  if (window.kept >= room()) cut_off(window, window.kept >= room() * 3 / 2 ? unix_time : window.latest + 1);
  if (unix_time >= window.cutoff) return false;
  ++window.kept;
  window.latest = std::max(window.latest, unix_time);
  return true;
}

void Summarizer::note_interval(const Event& first_step) {
  if (std::exchange(last_collective_, first_step.task) == first_step.task) return;
  const Nanos since = first_step.end - std::exchange(last_collective_at_, first_step.end);
  // One long stop must not hide the pauses that follow it.
  interval_ += (std::clamp<Nanos>(since, 0, 4 * interval_ + kMillisecond) - interval_) / 8;
}

void Summarizer::keep_step(const Event& step, const Communicator& comm, Window& window, bool drawn,
                           bool tells) {
  if (step.has(flag::kUnfinished) || !take_room(window, step.end)) return;
  if (step.transfer.step == 0 && !is_p2p(step.function)) note_interval(step);
  ringside_summary summary = summary_of(step, {comm.hash, comm.ranks}, unix_offset_);
  summary.event.weight = drawn ? 1U << level_ : 0;
  summary.shows_arrival = tells;
  map_.append(summary);
  // The period before was a poor guide if this one's share has gone already.
  const std::uint32_t share = room() / kMessageParts;
  if (drawn && ++window.messages >= share && window.messages % (share / 16 + 1) == 0)
    level_ = std::min(level_ + 1, kDeepestLevel);
}

bool Summarizer::admits(const Event& event, const Communicator& comm) {
  Window& window = window_at(event.end);
  if (is_open(event.flags)) {  // an abort or an exit has cut it off
    if (is_task(event.kind)) return window.open_tasks++ < room() / kOpenParts;
    return event.waiting_for != kQueueWait && window.open_work++ < room() / kOpenParts;
  }
  if (event.kind == Kind::kKernel || (event.kind == Kind::kProxyOp && !event.has(flag::kForeign)))
    return false;
  // Most calls stay on NVLink, and have no times to compare. They must not end the window.
  if (comm.nodes == 1 && event.source == Source::kEnqueueOnly)
    return window.local_calls++ < room() / kLocalCallParts;
  return take_room(window, event.end);
}

void Summarizer::on_other(const Event& event, const Communicator& comm) {
  if (!map_) return;
  const bool is_call = is_task(event.kind) || event.kind == Kind::kP2pGroup;
  had_task_ |= is_call;
  if (admits(event, comm)) {
    map_.append(summary_of(event, {comm.hash, comm.ranks}, unix_offset_));
  } else if (is_call && !is_open(event.flags)) {
    if (passed_over_.size() == kLatestCallsKept) passed_over_.pop_front();
    passed_over_.emplace_back(event, StoredComm{comm.hash, comm.ranks});
  }
}

void Summarizer::on_training_step(const Annotation& step) {
  if (take_room(window_at(step.end), step.end))
    map_.append(summary_of(RINGSIDE_SUMMARY_TRAINING_STEP, step.start + unix_offset_, step.end + unix_offset_,
                           step.number));
}

void Summarizer::advance(Nanos now) {
  if (std::exchange(had_task_, false)) last_task_at_ = now;
  if (now - last_task_at_ >= kSummaryDelay) keep_latest_calls();
}

void Summarizer::note_pause(Nanos since, Nanos now) {
  for (const Nanos time : {std::max(since, now - kSummaryPeriod) - kSummaryDelay, now}) {
    Window& window = window_at(time);
    cut_off(window, std::max(since - kSummaryDelay + unix_offset_, window.start));
  }
}

void Summarizer::keep_pending_calls(std::vector<std::pair<Event, StoredComm>> tasks, Nanos now) {
  last_pending_at_ = now;
  std::ranges::sort(tasks, {}, [](const auto& task) { return task.first.origin; });
  tasks.resize(std::min<std::size_t>(tasks.size(), RINGSIDE_MAP_OPEN));
  if (tasks.empty() || std::exchange(last_pending_task_, tasks.back().first.task) == tasks.back().first.task)
    return;
  for (const auto& [event, comm] : tasks) {
    ringside_summary summary = summary_of(event, comm, unix_offset_);
    summary.is_pending = 1;
    map_.append(summary);
  }
}

void Summarizer::keep_latest_calls() {
  for (const auto& [event, comm] : passed_over_) map_.append(summary_of(event, comm, unix_offset_));
  passed_over_.clear();
}

}  // namespace ringside
