// Times in which a process makes no progress, and what ends them. They are few, so they are kept for the gaps
// in summaries too. A stop is first over where it began: every other rank moves again by the network.
#pragma once

#include <functional>
#include <vector>

#include "common/model/reading.h"
#include "common/model/step.h"

namespace ringside {

class Lulls {
 public:
  explicit Lulls(std::function<void(const Reading&)> emit) : emit_(std::move(emit)) {}

  [[gnu::always_inline]] void on_step(const Event& op, const Step& step, const Communicator& comm) {
    if (step.end >= look_from_) [[unlikely]]
      return look_at(step.event(op), comm);
    if (step.end > last_.time) note_progress(step.end, op.task);
  }
  void on_call(Nanos time);
  void advance(Nanos now);

 private:
  struct Progress {
    Nanos time = 0;
    std::uint64_t task = 0;
  };
  // The end of one of a step's waits.
  struct Move {
    Nanos time;
    bool by_gpu;
    Nanos waiting_since;  // when this rank was ready for that operation; kForever if that is not known
    Name function;
    std::uint64_t comm, seq;
  };

  void note_progress(Nanos time, std::uint64_t task) {
    last_ = {time, task};
    look_from_ = time + kLeastLull;
  }
  void look_at(const Event& step, const Communicator& comm);
  void conclude();

  std::function<void(const Reading&)> emit_;
  Progress last_, before_lull_;
  Nanos look_from_ = 0, last_call_ = 0;
  std::vector<Move> moves_;  // of the first steps after a lull
  Nanos resumed_at_ = 0;
};

}  // namespace ringside
