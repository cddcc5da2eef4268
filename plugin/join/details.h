// The open events of the optional kinds: API calls, launches, proxy states, net requests and the like.
#pragma once

#include "plugin/join/kernels.h"
#include "plugin/join/transfers.h"

namespace ringside {

class Details {
 public:
  Details(JoinContext& context, Tasks& tasks, const Transfers& transfers, const Kernels& kernels)
      : context_(context), tasks_(tasks), transfers_(transfers), kernels_(kernels) {}

  void on_start(const Record& record);
  void on_value(const Record& record);
  void on_stop(const Record& record);
  void show_open(Nanos now, EventSink& sink);

 private:
  struct Detail {
    Event event;
    Nanos stamp_offset = 0;  // for a kernel phase: host time - GPU time
  };

  void make_room(Nanos now);

  JoinContext& context_;
  Tasks& tasks_;
  const Transfers& transfers_;
  const Kernels& kernels_;
  std::unordered_map<Handle, Detail> details_;
};

}  // namespace ringside
