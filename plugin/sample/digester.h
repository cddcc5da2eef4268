// Sums up a process's steps in its map's digests, and sets the delayed ones apart.
#pragma once

#include <queue>

#include "common/model/digest.h"
#include "plugin/map/writer.h"
#include "plugin/sample/step_finder.h"

namespace ringside {

class Digester {
 public:
  // `unix_offset` is read at each use.
  Digester(MapWriter& map, const Nanos& unix_offset, Nanos start) : map_(map), unix_offset_(unix_offset) {
    resume(start);
  }

  void on_task(const Event& task, const Communicator& comm);
  // After each round of events. The tasks that were called before `tasks_until` have all come.
  void advance(Nanos now, Nanos tasks_until);
  // The time from then until it resumes has no digest.
  void stop(Nanos now);
  void resume(Nanos now);

 private:
  // The medians of the latest steps.
  struct Usual : Progress {
    std::optional<Nanos> jitter{};  // from one step to the next, for three in four; once there are enough
    std::uint64_t most_calls = 0;   // of most steps
    Nanos as_of = 0;
  };
  // Tells the delays that recur with the steps, as a checkpoint's do.
  struct Rhythm {
    bool is_planned(std::uint64_t step, bool has_more_calls);

    std::uint64_t last_step = 0, distance = 0;
    bool had_more_calls = false;
  };
  struct Later {
    bool operator()(const DigestedCall& one, const DigestedCall& other) const {
      return one.order > other.order;
    }
  };

  void take_calls(Nanos until);
  void change_marker(const StepFinder::NewMarker& marker);
  void remember(const Progress& step, Nanos now);
  bool has_usual_calls(const Progress& step) const;
  Nanos excess_of(const FoundStep& step) const;
  void digest_held_step(Nanos excess_of_next);
  void add_delay(const FoundStep& step, Nanos lost, ringside_digest& digest);
  void begin_digest(Nanos time);
  void write(Nanos now);

  MapWriter& map_;
  const Nanos& unix_offset_;
  bool is_stopped_ = true, has_replays_ = false;
  std::priority_queue<DigestedCall, std::vector<DigestedCall>, Later> calls_;
  StepFinder finder_;

  std::vector<Progress> latest_steps_;
  std::vector<Nanos> values_;  // only its memory is kept
  std::uint64_t remembered_ = 0, steps_ = 0;
  Usual usual_;
  std::optional<FoundStep> held_;  // until the next shows whether it stands out
  Nanos excess_before_ = 0;
  Rhythm long_delays_, short_delays_;

  std::vector<ringside_digest> digests_;  // by the monotonic clock; the last is still growing
  std::size_t first_changed_ = 0;
};

}  // namespace ringside
