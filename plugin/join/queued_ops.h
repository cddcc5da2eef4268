// The proxy operations that hold a ticket, in as little memory as will do. Only their tasks show that they
// wait.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "plugin/join/tasks.h"

namespace ringside {

// All that a record tells of a proxy operation's start.
struct AnnouncedOp {
  OpStart start;
  Nanos time;
  CommId comm;
  std::uint8_t channel, flags;
  bool ticket_was_gone = false;  // at the last sweep

  bool is_foreign() const { return flags & record_flag::kForeign; }
  Handle own_task() const { return is_foreign() ? 0 : start.parent; }
};

class QueuedOps {
 public:
  explicit QueuedOps(Tasks& tasks) : tasks_(tasks) {}

  void add(Handle ticket, const AnnouncedOp& op) {
    if (!ops_.try_emplace(ticket, op).second) return;
    if (Task* task = tasks_.find(op.own_task())) ++task->queued_ops;
  }

  std::optional<AnnouncedOp> take(Handle ticket) {
    const auto found = ops_.find(ticket);
    if (found == ops_.end()) return std::nullopt;
    const AnnouncedOp op = found->second;
    ops_.erase(found);
    if (Task* task = tasks_.find(op.own_task())) --task->queued_ops;
    return op;
  }

  // Calls visit(ticket, op), which may take that one.
  template <typename Visit>
  void for_each(Visit visit) {
    for (auto next = ops_.begin(); next != ops_.end();) {
      auto& [ticket, op] = *next++;
      visit(ticket, op);
    }
  }

  bool empty() const { return ops_.empty(); }

 private:
  Tasks& tasks_;
  std::pmr::unsynchronized_pool_resource memory_;
  std::pmr::unordered_map<Handle, AnnouncedOp> ops_{&memory_};
};

}  // namespace ringside
