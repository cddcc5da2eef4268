// The open proxy operations, and their steps.
#pragma once

#include "plugin/join/queued_ops.h"

namespace ringside {

class Transfers {
 public:
  Transfers(JoinContext& context, Tasks& tasks) : context_(context), tasks_(tasks) {}

  void on_start(const Record& record);
  void on_step(const Record& record);
  void on_end(const Record& record);

  // Gives up on operations whose end will never come, and makes room when slots run low.
  void sweep(Nanos now);
  // Ends a communicator's operations, or all if there is none, as unfinished.
  void abandon(Nanos now, std::optional<CommId> comm);
  void show_open(Nanos now, EventSink& sink);

  const Event* find(Handle op) const;
  // The oldest running operation that matches.
  const Event* find_stalled(const Stall& stall) const;
  bool running_in(CommId comm) const;
  bool any_in(const Window& window) const;
  bool empty() const { return ops_.empty() && queued_.empty(); }

 private:
  struct Op {
    Event event;  // until it ends, `start` is when the proxy took it
    Handle handle = 0;
    Task* task = nullptr;
    Nanos last_activity = 0;
    Nanos slot_gone_at = 0;
    Span last_on_wire{};   // of the step that ended last
    bool running = false;  // known to be, without a look at its slot
  };

  Op& open(Handle handle, const AnnouncedOp& announced);
  void give_up_ticket(Handle ticket, Nanos now, bool end_unseen);
  void sweep_tickets(Nanos now);
  Op* look_up(Handle op);
  static void compare_with_step_before(Event& step, Op& op);
  Event step_event(const Op& op, const StepTimes& times, Nanos now) const;
  // When it began to run; empty while it waits its turn.
  std::optional<Nanos> running_since(const Op& op) const;
  bool is_silent_collnet(const Op& op) const;
  // Shows its open steps, and returns the operation itself.
  Event unfinished(const Op& op, Nanos now, EventSink& sink);
  void give_up(Op& op, Nanos now, bool end_unseen);
  void finish(Op& op, const Event& event);
  bool end_will_not_come(Op& op, Nanos now) const;
  void make_room(Nanos now);

  JoinContext& context_;
  Tasks& tasks_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_map<Handle, Op> ops_{&memory_};
  QueuedOps queued_{tasks_};
  Nanos next_ticket_sweep_ = 0;
  std::array<Op*, 256> recent_{};  // by slot, to spare each step a hash look-up
};

}  // namespace ringside
