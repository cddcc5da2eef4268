// Plays ring all-reduces at a plugin as NCCL would, honouring the mask and NULL handles.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "abi.h"

class alignas(128) Player {
 public:
  Player(const Plugin& plugin, void* context, const int& mask, int channels, int steps, int shapes)
      : plugin_(plugin),
        context_(context),
        mask_(mask),
        channels_(channels),
        steps_(steps),
        last_shape_(shapes - 1) {}

  // The application thread's share. Returns the collective's handle.
  void* enqueue(std::uint64_t seq) {
    if (!read_mask()) return nullptr;
    const std::size_t count =
        std::size_t{kChunkBytes} / sizeof(float) * channels_ * std::max(steps_, 1) >> 2 * (seq & last_shape_);
    Descriptor event = describe(kGroupApi, nullptr);
    event.group_api = {false, 1};
    void* group_api = start(event);
    state(group_api, kGroupStartApiStop);
    event = describe(kCollApi, group_api);
    event.coll_api = {"AllReduce", count, "ncclFloat32", 0, nullptr, false};
    void* coll_api = start(event);
    stop(coll_api);
    state(group_api, kGroupEndApiStart);
    event = describe(kGroup, nullptr);
    void* group = start(event);
    event = describe(kColl, coll_api);
    event.coll = {seq,   "AllReduce", this,          this,
                  count, 0,           "ncclFloat32", static_cast<std::uint8_t>(channels_),
                  16,    "RING",      "SIMPLE",      group};
    void* coll = start(event);
    stop(coll), stop(group), stop(group_api);
    return coll;
  }

  // The proxy thread's share.
  void progress(void* coll) {
    if (!read_mask()) return;
    for (int channel = 0; channel < channels_; ++channel) {
      void* kernel = nullptr;
      if (active_ & kKernelCh) {
        Descriptor event = describe(kKernelCh, coll);
        event.kernel = {static_cast<std::uint8_t>(channel), gpu_time_};
        kernel = start(event);
      }
      if (active_ & (kProxyOp | kProxyStep | kNetPlugin))
        transfer(coll, channel, false), transfer(coll, channel, true);
      state(kernel, kKernelChStop, gpu_time_ += 1000);
      stop(kernel);
    }
  }

  long calls = 0, refused = 0;

 private:
  static constexpr int kChunkBytes = 512 << 10;

  bool read_mask() {
    active_ = __atomic_load_n(&mask_, __ATOMIC_RELAXED);
    return active_ & (kColl | kProxyOp | kProxyStep | kKernelCh | kNetPlugin);
  }
  static Descriptor describe(int type, void* parent) {
    Descriptor event{};
    event.type = type;
    event.parent = parent;
    return event;
  }
  void* start(Descriptor& event) {
    void* handle = nullptr;
    ++calls, plugin_.start(context_, &handle, &event);
    refused += !handle && (event.type & active_);
    return handle;
  }
  void stop(void* handle) {
    if (handle) ++calls, plugin_.stop(handle);
  }
  void state(void* handle, int which, std::uint64_t value = 0) {
    if (handle) ++calls, plugin_.state(handle, which, &value);
  }

  void transfer(void* coll, int channel, bool send) {
    Descriptor event = describe(kProxyOp, coll);
    event.op = {pid_, static_cast<std::uint8_t>(channel), 1 + (channel & last_shape_), steps_, kChunkBytes,
                send};
    void* op = start(event);
    state(op, kOpInProgress);
    for (int index = 0; index < steps_ && (active_ & (kProxyStep | kNetPlugin)); ++index) {
      event = describe(kProxyStep, op);
      event.step.index = index;
      void* step = start(event);
      state(step, send ? kSendGpuWait : kRecvWait);
      state(step, send ? kSendPeerWait : kRecvFlushWait, send ? 0 : kChunkBytes);
      state(step, send ? kSendWait : kRecvGpuWait, kChunkBytes);
      stop(step);
    }
    stop(op);
  }

  const Plugin& plugin_;
  void* context_;
  const int& mask_;
  const int pid_ = getpid(), channels_, steps_, last_shape_;
  int active_ = 0;
  std::uint64_t gpu_time_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
};
