// Gathers one communicator's slices, which come in any order, and boils them down to a Member.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "cli/read/slice.h"

namespace ringside::cli {

class MemberBuilder {
 public:
  // `start` and `end` count from the file's base time, which may not be known until its end.
  void add(Kind kind, Name function, const SliceArgs& args, Nanos start, Nanos end, std::int64_t tid);
  void add_wait(Wait wait, Nanos start, Nanos duration, std::int64_t tid);

  Member& member() { return member_; }
  Member finish(Capture& capture) &&;

 private:
  struct Task {
    std::uint64_t id, number;
    Shape shape;
    Nanos call, start, end;
    std::optional<Nanos> data_ready;
    Nanos first_receive = kForever, held_by_gpu = 0;  // how long the first data to come lay unread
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
  void finish_steps(Nanos base);
  void share_arrivals_in_groups();
  void put_calls_in_launch_order();

  Member member_;
  std::vector<Task> tasks_;
  std::map<Connection, std::deque<RawStep>> steps_;
  std::unordered_map<std::int64_t, LastStep> last_step_by_tid_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> groups_;  // the first task, and how many
};

}  // namespace ringside::cli
