// Decides what goes into the map's summaries: all that a verdict needs from the start of each period, until
// that period's room is used up.
#pragma once

#include <deque>

#include "common/model/step.h"
#include "common/model/summary.h"
#include "plugin/map/writer.h"

namespace ringside {

class Summarizer {
 public:
  // `unix_offset` is read at each use.
  Summarizer(MapWriter& map, const Nanos& unix_offset) : map_(map), unix_offset_(unix_offset) {}

  // For one that is not open.
  [[gnu::always_inline]] void on_step(const Event& op, const Step& step, const Communicator& comm) {
    Window& window = window_at(step.end);
    if (step.end + unix_offset_ >= window.cutoff) return;
    ++window.offered;
    const bool drawn = is_drawn(op.seq, op.replay, step.index, level_);
    const bool tells = shows_arrival(op, step, comm);
    if (drawn || tells) [[unlikely]]
      keep_step(step.event(op), comm, window, drawn, tells);
  }
  void on_other(const Event& event, const Communicator& comm);
  void on_training_step(const Annotation& step);

  // After each round of events.
  void advance(Nanos now);
  // Nothing has been recorded since then. It is told again in each round.
  void note_pause(Nanos since, Nanos now);
  // A hang's verdict needs the last calls, wherever in a period it came.
  void keep_latest_calls();
  // The same holds for those that the joiner has yet to report. They are wanted once nothing has moved for a
  // while.
  bool wants_pending_calls(Nanos now) const {
    return now - std::max(last_task_at_, last_pending_at_) >= kSummaryDelay;
  }
  void keep_pending_calls(std::vector<std::pair<Event, StoredComm>> tasks, Nanos now);

 private:
  // Times are Unix times.
  struct Window {
    Nanos start = -kSummaryPeriod, cutoff = 0, latest = 0;
    std::uint32_t kept = 0, messages = 0, local_calls = 0, open_tasks = 0, open_work = 0;
    std::uint64_t offered = 0;  // messages

    Nanos end() const { return start + kSummaryPeriod; }
  };
  // A shorter wait moves an arrival by too little of the time between two collectives to matter.
  static constexpr Nanos kPauseParts = 16, kStarvationParts = 32;

  Window& window_at(Nanos time) {
    const Nanos unix_time = time + unix_offset_;
    Window& newest = windows_[newest_];
    return unix_time >= newest.start && unix_time < newest.end() ? newest : find_window(unix_time);
  }

  // As analysis/job/arrivals.cc reads them. A rank's own send has that in its task.
  [[gnu::always_inline]] bool shows_arrival(const Event& op, const Step& step,
                                            const Communicator& comm) const {
    const bool sends = op.has(flag::kSend);
    if (step.index == 0) return !sends || !is_p2p(op.function) || op.has(flag::kForeign);
    if (is_p2p(op.function) || (comm.nodes > 0 && comm.nodes == comm.ranks)) return false;
    return sends ? step.pause * kPauseParts > interval_
                 : (step.early - step.overlap) * kStarvationParts > interval_;
  }

  Window& find_window(Nanos unix_time);
  void keep_step(const Event& step, const Communicator& comm, Window& window, bool drawn, bool tells);
  void note_interval(const Event& first_step);
  bool admits(const Event& event, const Communicator& comm);
  bool take_room(Window& window, Nanos time);
  void cut_off(Window& window, Nanos unix_time);
  std::uint32_t room() const { return map_.summary_capacity() / 2; }

  MapWriter& map_;
  const Nanos& unix_offset_;
  // A call is reported late if it waits for the GPU, so earlier periods stay.
  std::array<Window, 8> windows_{};
  std::size_t newest_ = 0;
  unsigned level_ = 0;

  Nanos interval_ = 0, last_collective_at_ = 0;
  std::uint64_t last_collective_ = 0;

  std::deque<std::pair<Event, StoredComm>> passed_over_;  // the latest tasks
  bool had_task_ = false;
  Nanos last_task_at_ = 0, last_pending_at_ = 0;
  std::uint64_t last_pending_task_ = 0;
};

}  // namespace ringside
