// NCCL's event descriptors, built byte by byte from the ABI's offsets. Nothing here is shared with the
// plugin's declarations, so that each checks the other.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace driver {

// clang-format off
enum Type : std::uint64_t {
  kGroup = 0x1, kColl = 0x2, kP2p = 0x4, kProxyOp = 0x8, kProxyStep = 0x10, kProxyCtrl = 0x20,
  kKernelCh = 0x40, kNetPlugin = 0x80, kGroupApi = 0x100, kCollApi = 0x200, kP2pApi = 0x400,
  kKernelLaunch = 0x800, kCeColl = 0x1000, kCeSync = 0x2000, kCeBatch = 0x4000, kKernelPhase = 0x8000,
};
enum State {
  kOpSendPosted, kOpSendRemFifoWait, kOpSendTransmitted, kOpSendDone,
  kOpRecvPosted, kOpRecvReceived, kOpRecvTransmitted, kOpRecvDone,
  kSendGpuWait, kSendWait, kRecvWait, kRecvFlushWait, kRecvGpuWait,
  kIdle, kActive, kSleep, kWakeup, kAppend, kAppendEnd,
  kInProgress, kSendPeerWait, kNetUpdate, kKernelChStop, kGroupStartApiStop, kGroupEndApiStart,
  kKernelPhaseStop = 31,
};
// clang-format on

// Whatever is not set is garbage.
class Descriptor {
 public:
  Descriptor(int version, std::uint64_t type, void* parent, int rank = 0);

  template <typename T>
  Descriptor& at(std::size_t offset, T value) {
    std::memcpy(&bytes_.at(offset), &value, sizeof(T));
    return *this;
  }
  const std::uint8_t* data() const { return bytes_.data(); }
  std::size_t size() const { return size_; }

 private:
  std::array<std::uint8_t, 136> bytes_{};
  std::size_t size_;
};

struct Task {
  const char* function = "AllReduce";
  std::uint64_t count = 1024;
  const char* datatype = "ncclFloat32";
  int peer = 0;  // or the root
  std::uint8_t channels = 1;
  const char* algorithm = "RING";
  const char* protocol = "SIMPLE";
  std::int64_t seq = -1;  // -1: the next
  const char* variant = nullptr;
  std::uint64_t user_tag = 0;
  bool captured = false;

  bool is_p2p() const { return !std::strcmp(function, "Send") || !std::strcmp(function, "Recv"); }
};

// What v1 to v3 repeat in every task.
struct Identity {
  std::uint64_t hash;
  int rank;
};

Descriptor task_descriptor(int version, const Task& task, Identity identity, void* parent, void* group);
Descriptor call_descriptor(int version, const Task& task, void* api_group);
Descriptor copy_engine_descriptor(int version, const Task& task, void* call, int rank);
Descriptor op_descriptor(int version, void* task, int rank, int pid, int channel, int peer, int steps,
                         bool sends);
Descriptor step_descriptor(int version, void* op, int rank, int step);
Descriptor kernel_descriptor(int version, void* task, int channel, std::uint64_t stamp);

}  // namespace driver
