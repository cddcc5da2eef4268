// Gathers one communicator's slices, which come in any order, and boils them down to its records.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "analysis/read/capture.h"
#include "common/model/arrival.h"
#include "common/model/sample.h"

namespace ringside::analysis {

class MemberBuilder {
 public:
  // Times count from the file's base time, which may not be known until its end.
  void add(const StoredEvent& stored, std::int64_t tid);
  void add_wait(Wait wait, Nanos start, Nanos duration, std::int64_t tid);

  MemberRecords& member() { return member_; }
  void add_to(Capture& capture) &&;

 private:
  struct Task {
    Event event;
    ArrivalHints hints{};
    Nanos first_receive = kForever;
    std::uint16_t group_size = 1;
  };
  struct RawStep {
    std::uint64_t task;
    Nanos wire_start = 0, wire_end = -1;
    std::uint32_t bytes, index;
    float held_by_gpu = 0;
  };
  struct LastStep {
    RawStep* step = nullptr;
    bool sends = false;
    Nanos start = 0, end = 0;
  };

  Task* find_task(std::uint64_t id);
  void finish_steps(const Capture& capture);
  void share_arrivals_in_groups();
  void put_calls_in_launch_order();

  MemberRecords member_;
  WaitTotals waits_{};
  std::vector<Task> tasks_;
  std::map<Connection, std::deque<RawStep>> steps_;
  std::unordered_map<std::int64_t, LastStep> last_step_by_tid_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> groups_;  // the first task, and how many
};

}  // namespace ringside::analysis
