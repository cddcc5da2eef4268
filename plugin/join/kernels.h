// The open kernels: one channel's share of a task, as the GPU stamps it.
#pragma once

#include "plugin/join/tasks.h"

namespace ringside {

class Kernels {
 public:
  struct Kernel {
    Event event;  // until it ends, `start` is when the host saw it start
    Task* task = nullptr;
    std::uint64_t start_stamp = 0, end_stamp = 0;
    bool is_first = false;  // the others of its task were given its time, not their own
    Handle reporter = 0;    // the task under whose name another's stamps come
    bool stamped = true;    // ABI v3 has no stamps
  };

  Kernels(JoinContext& context, Tasks& tasks) : context_(context), tasks_(tasks) {}

  void on_start(const Record& record);
  void on_end_stamp(const Record& record);
  void on_stop(const Record& record);

  // Gives up on kernels whose stop will never come.
  void sweep(Nanos now);
  void abandon(Nanos now, std::optional<CommId> comm);
  void show_open(Nanos now, EventSink& sink);

  const Kernel* find(Handle kernel) const;
  // The oldest kernel that matches, in that communicator or in any open one.
  const Event* find_stalled(const Stall& stall, std::optional<CommId> comm = std::nullopt) const;
  bool empty() const { return kernels_.empty(); }

 private:
  std::optional<Nanos> offset_if_believable(const Kernel& kernel, CommState& comm, Nanos end_seen);
  void finish(Event& kernel, Task* task, CommState& comm, Nanos end_seen);
  void on_shifted_stop(const Kernel& kernel, Nanos end_seen);
  void recover(CommState& comm, Nanos now);
  void show_running(Kernel& kernel);
  void mark_next_to_run(Nanos now);
  bool stop_is_doubtful(const Kernel& kernel) const;
  Event unfinished(const Kernel& kernel, Nanos now);
  void give_up(const Kernel& kernel, Nanos now, bool end_unseen);

  JoinContext& context_;
  Tasks& tasks_;
  HandleTable<Kernel> kernels_;
  Nanos next_marking_ = 0;
  std::vector<WorkCounters::Outcome> outcomes_;  // scratch
};

}  // namespace ringside
