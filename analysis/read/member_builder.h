// Gathers one communicator's slices, which come in any order, and boils them down to its records.
#pragma once

#include <map>
#include <unordered_map>

#include "analysis/read/capture.h"
#include "analysis/read/step_log.h"
#include "common/model/arrival.h"
#include "common/model/sample.h"

namespace ringside::analysis {

class MemberBuilder {
 public:
  // Times count from the file's base time, which may not be known until its end.
  void add(const StoredEvent& stored, std::int64_t tid);
  void add_wait(Wait wait, Nanos start, Nanos duration, std::int64_t tid);
  // A summary's step comes with its waits.
  void add_summary(const StoredEvent& stored);
  // A task of which only the call is known.
  void add_call(StoredEvent stored);

  MemberRecords& member() { return member_; }
  void add_to(Capture& capture) &&;
  // It needs no communicator of this process's own.
  void add_forwarded_to(Capture& capture);

 private:
  struct Task {
    Event event;
    TaskSteps steps;
    std::uint16_t group_size = 1;
    bool opens_group = false, only_position = false;
  };
  struct LastStep {
    RawStep* step = nullptr;
    bool sends = false;
    Nanos start = 0, end = 0;
  };

  Task* find_task(std::uint64_t id);
  void add_step(const Event& step, std::int64_t tid);
  void add_forwarded(const StoredEvent& stored);
  void mark_groups();
  void put_calls_in_launch_order();

  MemberRecords member_;
  WaitTotals waits_{};
  std::vector<Task> tasks_;
  StepLog steps_;
  std::map<std::int64_t, Forwarded> forwarded_;  // by pid
  std::unordered_map<std::int64_t, LastStep> last_step_by_tid_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> groups_;  // the first task, and how many
};

}  // namespace ringside::analysis
