// What the collector knows about each communicator.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "common/model/event.h"
#include "plugin/join/work_counters.h"

namespace ringside {

// Numbers a communicator's kernel launches from 1. They run on the GPU in this order.
using PlanNumber = std::uint64_t;

// Where a collective function, or one direction to one peer, has got to.
struct Numbering {
  std::uint64_t count = 0;     // for what NCCL does not number
  std::uint64_t next_seq = 0;  // 1 + NCCL's last number
  std::uint32_t replays = 0, captured_calls = 0;
  std::uint64_t last_task = 0;  // of a sibling
};

struct Route {
  bool has_proxy_ops = false;
  // Of its first task.
  Nanos first_call = 0;
  PlanNumber first_plan = 0;
};

struct ChannelStamp {
  PlanNumber plan = 0;
  std::uint64_t start = 0;
};

inline ringside_position position_of(const Event& task, Nanos time) {
  return {time,
          task.seq,
          task.peer,
          static_cast<std::uint8_t>(task.function),
          static_cast<std::uint8_t>(task.kind),
          0,
          {}};
}

struct CommState {
  Communicator info;
  ringside_position last_enqueued{}, last_finished{};  // with monotonic times
  Nanos last_progress = 0;                             // the latest proxy or GPU event

  std::uint32_t plan_handle = 0;
  std::uint64_t first_task_of_plan = 0;
  PlanNumber plan = 0;
  PlanNumber progressed_plan = 0;  // the latest in which an operation or a kernel has ended
  PlanNumber kernel_plan = 0;      // the latest in which a kernel has ended

  // The latest call that became a task, and the Broadcast calls that have not.
  struct Call {
    Nanos time = 0;
    std::uint64_t api_group = 0;
    bool precedes(const Call& other) const {
      return time != 0 && time < other.time && api_group != other.api_group;
    }
  } launched_call;
  std::deque<Call> unlaunched_broadcasts;
  std::size_t unprofiled_since_lost = 0;
  std::uint64_t collectives = 0;  // launched outside graphs
  bool has_api_only_calls = false;
  bool launched_since_capture = false;              // outside a graph
  std::unordered_map<std::uint64_t, Route> routes;  // by Task::route

  GpuClock gpu_clock;
  std::vector<ChannelStamp> channel_stamps;
  // The latest stamp that was older than the one before it, as NCCL's polling had been a whole ring behind.
  struct {
    PlanNumber plan = 0;
    Nanos start = 0;
  } caught_up;
  // Null unless NCCL pairs operations with the stamps of others, in a way that can be undone.
  std::unique_ptr<WorkCounters> work_counters;
  // From this plan on, it cannot.
  PlanNumber stamps_shifted_from = ~PlanNumber{0};

  std::uint64_t blocked_in_pass = 0;  // scratch for a pass over the tasks

  // `sibling`: the rank that this process sends for, under PXN.
  Numbering& numbering(Name function, std::int32_t peer, std::int32_t sibling = -1);
  bool stamps_shifted(PlanNumber in_plan) const { return in_plan >= stamps_shifted_from; }
  void distrust_stamps(PlanNumber from);

 private:
  std::unordered_map<std::uint64_t, Numbering> numberings_;
};

class Communicators {
 public:
  Communicators() : recent_(&states_[0]) {}

  void open(const Communicator& info) { states_[info.id].info = info; }
  // The latest few are kept, as NCCL may go on calling after finalize and the history refers to them.
  void close(CommId id);

  void note_end_of_gpu_timing(GpuTimingState reason);

  // An id that is not known gives communicator 0.
  CommState& operator[](CommId id) {
    if (recent_->info.id != id) [[unlikely]] {
      const auto found = states_.find(id);
      recent_ = &(found == states_.end() ? states_.begin() : found)->second;
    }
    return *recent_;
  }

  // Oldest first, starting with communicator 0.
  const std::map<CommId, CommState>& all() const { return states_; }

 private:
  std::map<CommId, CommState> states_;
  CommState* recent_;
  std::deque<CommId> closed_;
};

}  // namespace ringside
