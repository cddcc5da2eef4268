// Plays ring all-reduces and all-to-alls at a plugin as NCCL would, honouring the mask and NULL handles.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <vector>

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

  // A send and a receive for each peer, in one group, with one step each.
  void exchange_with_all(int peers) {
    if (!read_mask()) return;
    Descriptor event = describe(kGroupApi, nullptr);
    event.group_api = {false, 1};
    void* group_api = start(event);
    state(group_api, kGroupStartApiStop);
    std::vector<void*> handles(2 * static_cast<std::size_t>(peers));
    const auto function = [](std::size_t place) { return place % 2 ? "Recv" : "Send"; };
    const auto peer = [](std::size_t place) { return 1 + static_cast<int>(place / 2); };
    for (std::size_t place = 0; place < handles.size(); ++place) {
      event = describe(kP2pApi, group_api);
      event.p2p_api = {function(place), kChunkBytes, "ncclInt8", nullptr, false};
      stop(handles[place] = start(event));
    }
    state(group_api, kGroupEndApiStart);
    event = describe(kGroup, nullptr);
    void* group = start(event);
    for (std::size_t place = 0; place < handles.size(); ++place) {
      event = describe(kP2p, handles[place]);
      event.p2p = {function(place), this, "ncclInt8", kChunkBytes, peer(place), 1, group};
      stop(handles[place] = start(event));
    }
    stop(group), stop(group_api);
    for (std::size_t place = 0; place < handles.size(); ++place)
      handles[place] =
          announce(handles[place], static_cast<int>(place / 2 % channels_), place % 2 == 0, peer(place));
    for (std::size_t place = 0; place < handles.size(); ++place) run(handles[place], place % 2 == 0);
  }

  // The proxy takes a collective's operations as soon as they are posted, and runs them `lead` collectives
  // later.
  void progress_behind(void* coll, long lead) {
    if (!read_mask()) return;
    for (int channel = 0; coll && channel < channels_; ++channel)
      for (const bool send : {false, true}) announced_.push_back(announce(coll, channel, send, 1));
    for (bool send = false; std::ssize(announced_) > lead * channels_ * 2; send = !send) {
      run(announced_.front(), send);
      announced_.pop_front();
    }
  }

  // Under PXN this proxy sends for a sibling, whose handles mean nothing here.
  void send_for_sibling() { sender_pid_ = pid_ + 1; }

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
    run(announce(coll, channel, send, 1 + (channel & last_shape_)), send);
  }

  void* announce(void* task, int channel, bool send, int peer) {
    Descriptor event = describe(kProxyOp, task);
    event.op = {
        send ? sender_pid_ : pid_, static_cast<std::uint8_t>(channel), peer, steps_, kChunkBytes, send};
    return start(event);
  }

  void run(void* op, bool send) {
    state(op, kOpInProgress);
    for (int index = 0; index < steps_ && (active_ & (kProxyStep | kNetPlugin)); ++index) {
      Descriptor event = describe(kProxyStep, op);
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
  int active_ = 0, sender_pid_ = pid_;
  std::deque<void*> announced_;
  std::uint64_t gpu_time_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
};
