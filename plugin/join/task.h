// A collective, send or receive that is still gathering its proxy operations and kernels.
#pragma once

#include <optional>

#include "plugin/join/context.h"

namespace ringside {

struct Task {
  Event event;  // its identity; the span and the source are settled by outcome()
  Handle handle = 0;
  Handle api_group = 0;
  PlanNumber plan = 0;
  std::uint64_t group = 0;  // of a send or receive
  Nanos last_activity = 0;

  bool only_called = false;  // NCCL has reported the API call and nothing else yet
  bool in_call = false;      // and that call's group has not ended
  bool origin_is_call = false;
  bool shares_launch = false;       // its kernel runs other tasks too
  bool already_reported = false;    // as a bare call, before its launch came after all
  bool is_stamped = false;          // KernelCh was on at its call
  bool is_recovered = false;        // its stamps come under the names of other tasks
  bool is_next_to_run = false;      // and NCCL waits for them
  std::uint8_t awaited_stamps = 0;  // the channels for which those may still come

  std::uint32_t queued_ops = 0, open_ops = 0, ended_ops = 0;
  std::uint32_t open_kernels = 0, ended_kernels = 0;
  Span proxy, gpu;
  Source gpu_source = Source::kGpu;
  std::optional<Nanos> gpu_offset;           // one for all channels, so that their spans agree
  std::uint64_t channels_with_receives = 0;  // a bit for each on which one has ended
  Nanos first_delivery = kForever;
  Nanos last_delivery = 0;  // the kernel cannot have ended before this
  Nanos last_delivery_on_channel_0 = 0;

  bool has_open_children() const { return queued_ops + open_ops + open_kernels > 0; }
  bool has_children() const { return has_open_children() || ended_ops + ended_kernels > 0; }
  bool is_to_self() const { return event.kind == Kind::kP2p && event.peer == event.rank; }
  // Tasks that agree in this take the same paths, so all of them have proxy operations or none has.
  std::uint64_t route() const;
  // Whether a kernel that NCCL announced has yet to end.
  bool misses_kernels(const CommState& comm) const;
  // Whether there is reason to think that the GPU has not come to it yet.
  bool awaits_gpu(const CommState& comm) const;

  // How long nothing must happen before it counts as over; kForever while it is surely not.
  // `blocked`: an earlier task of its communicator is still running.
  Nanos patience(const CommState& comm, bool blocked, bool hurry) const;

  // The event, as things stand at `now`.
  Event outcome(const CommState& comm, bool blocked, Nanos now) const;

 private:
  bool awaits_recovery(const CommState& comm) const;
  bool lacks_channels() const { return is_recovered && ended_kernels < event.task_facts.channels; }
  bool has_all_ops(const CommState& comm) const;
  Span proxy_span() const;
  Nanos kernel_start() const;
  bool stamps_are_wrong(const CommState& comm) const;
};

}  // namespace ringside
