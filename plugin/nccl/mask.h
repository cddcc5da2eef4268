// NCCL's activation mask: one int inside libnccl that says which events it should send.
#pragma once

#include <map>

#include "common/base/event_set.h"
#include "common/model/event.h"

namespace ringside::nccl {

// KernelCh is set only while no communicator uses the mask. Setting it under a live one shifts NCCL's stamps
// for good, or hangs its destroy. Not thread-safe.
class ActivationMask {
 public:
  void attach(CommId comm, int* mask, int abi);
  // The mask is never touched once its last communicator is gone, as libnccl may be too.
  void detach(CommId comm);
  // Changes only the bits that differ from the last set, so that those from ncclras stay.
  void want(EventSet events);

  // For good. No group may be between a send and a receive. A group that is just starting goes without too,
  // if `starting_group` is where NCCL keeps its handle.
  void end_kernel_events(void** starting_group);

  bool attached() const { return !users_.empty(); }
  std::size_t communicators() const { return users_.size(); }

 private:
  struct User {
    int* mask;
    int abi;
  };

  std::map<CommId, User> users_;
  EventSet wanted_ = 0, ended_ = 0;
};

}  // namespace ringside::nccl
