// Joins records into events. It goes by the records' own times, so a late collector gets the same events.
#pragma once

#include "plugin/join/annotations.h"
#include "plugin/join/details.h"
#include "plugin/join/fabric_posts.h"

namespace ringside {

class Joiner {
 public:
  Joiner(Capture& capture, const TickClock& clock, EventSink& sink) : context_{capture, clock, sink} {}

  // Steps that have ended are most of all records. They go to `on_step`, as Transfers::on_step says.
  template <typename OnStep>
  [[gnu::always_inline]] void on_record(const Record& record, OnStep on_step) {
    if (record.type == RecordType::kStep) [[likely]] {
      transfers_.on_step(record, on_step);
    } else {
      on_other_record(record);
    }
  }
  // Every record up to `now` has been seen: retires what has been quiet for long enough.
  void advance(Nanos now);
  // Ends all that is open in a communicator, or in the process.
  void abandon(Nanos now, std::optional<CommId> comm);

  // Gives `sink` all that has not been emitted, as it stands, children first. It all stays open.
  void show_open(Nanos now, EventSink& sink);
  // Apart, as a program keeps many receives posted, and they do not show that it waits.
  void show_open_on_fabric(Nanos now, EventSink& sink) const { fabric_.show_open(now, sink); }
  // Whether any operation that belongs in `window` is yet to be emitted.
  bool follows(const Window& window) const {
    return tasks_.any_in(window) || transfers_.any_in(window) || fabric_.any_in(window);
  }
  bool is_open(Handle task) { return tasks_.find(task) != nullptr; }
  Nanos tasks_emitted_until() const { return tasks_.emitted_until(); }
  void hurry(const Window& window) { hurry_ = window; }
  bool idle() const { return tasks_.empty() && transfers_.empty() && kernels_.empty(); }

  // The oldest running proxy operation or kernel that matches, or else such a call.
  const Event* find_stalled(const Stall& stall) const;
  bool has_work_in_flight(CommId comm, Nanos now) const;

  Communicators& communicators() { return context_.comms; }
  // How many tasks had stamps that were not believed.
  std::uint64_t bad_gpu_stamps() const { return context_.bad_gpu_stamps; }

 private:
  void on_other_record(const Record& record);

  JoinContext context_;
  Tasks tasks_{context_};
  Transfers transfers_{context_, tasks_};
  Kernels kernels_{context_, tasks_};
  Details details_{context_, tasks_, transfers_, kernels_};
  FabricPosts fabric_{context_, transfers_};
  Annotations annotations_{context_};
  Window hurry_;
  Nanos next_sweep_ = 0;
};

}  // namespace ringside
