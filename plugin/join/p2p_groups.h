// Shows the sends and receives of one group, such as an all-to-all, as one operation.
#pragma once

#include <unordered_map>

#include "plugin/join/task.h"

namespace ringside {

class P2pGroups {
 public:
  void join(const Task& member);
  void leave(const Task& member, const Event& outcome);

  // Emits, and forgets, the groups that have no open member and have had no new one since `time`.
  void retire(Nanos time, JoinContext& context, EventSink& sink);
  bool any_in(const Window& window) const;
  std::size_t size() const { return groups_.size(); }

 private:
  struct Group {
    Event event;
    Span span;
    std::uint32_t open_members = 0;
    std::uint32_t untimed_sends = 0, untimed_receives = 0;
    Nanos last_joined = 0;
  };

  static bool lacks_network_work(const Group& group, const Communicator& comm);

  std::unordered_map<std::uint64_t, Group> groups_;
};

}  // namespace ringside
