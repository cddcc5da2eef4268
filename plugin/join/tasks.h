// The open collectives, sends and receives, in the order of their launch.
#pragma once

#include "plugin/join/handle_table.h"
#include "plugin/join/p2p_groups.h"
#include "plugin/join/replays.h"

namespace ringside {

class Tasks {
 public:
  explicit Tasks(JoinContext& context);

  void on_call(const Record& record);
  void on_task(const Record& record);
  void on_extras(const Record& record);

  // Gives `child` the identity of `parent`, and returns that if it is open. A task stays open as long as
  // it has open children.
  Task* adopt(Event& child, Handle parent);

  // Null unless it is open.
  Task* find(Handle task);

  // `hurry`: a trace is waiting for the tasks called in this window.
  void retire_quiet(Nanos now, const Window& hurry);
  // Retires a communicator's tasks, or all if there is none. Their children must be gone.
  void retire_all(Nanos now, std::optional<CommId> comm);
  void show_open(Nanos now, EventSink& sink);

  // The oldest call that has not returned, as when it connects to a peer that never calls.
  const Event* find_stalled_call(const Stall& stall) const;
  bool any_in(const Window& window) const;
  bool empty() const { return tasks_.empty() && groups_.size() == 0; }
  bool over_capacity() const;
  // All that were called before this time have been emitted.
  Nanos emitted_until() const { return emitted_until_; }

 private:
  // What is remembered of a retired task, for children that come late.
  struct Lineage {
    Handle handle = 0;
    Nanos origin = 0;
    std::uint64_t seq = 0;
    CommId comm = 0;
    std::uint32_t replay = 0;
    Flags flags = 0;
    Name function{};
  };

  Task& add(const Record& record, CommState& comm);
  void place_in_plan(Task& task, const Record& record, CommState& comm);
  void link_to_call(Task& task, Handle call, CommState& comm);
  void number(Task& task, const Record& record, CommState& comm);
  void settle(const Task& task, CommState& comm, bool blocked, Nanos now);
  void count_launch(const Task& task);
  void count_work(Task& task, CommState& comm);
  void count_unprofiled_broadcasts(const Task& task, CommState& comm);
  void note_unprofiled_work(const Task& task, CommState& comm);
  bool awaits_proxy(const Task& task, CommState& comm, Nanos now, bool hurry) const;
  bool is_in_call(const Task& task) const;
  Lineage& lineage_of(Handle task);
  // Calls visit(task, comm, blocked) in order, and erases the task if that returns true.
  template <typename Visit>
  void pass(Nanos now, Visit visit);

  JoinContext& context_;
  HandleTable<Task> tasks_;
  std::vector<Lineage> retired_;
  P2pGroups groups_;
  Replays replays_;
  std::uint64_t passes_ = 0;
  Nanos launches_paid_until_ = 0, emitted_until_ = 0;
};

}  // namespace ringside
