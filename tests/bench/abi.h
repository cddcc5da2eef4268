// The parts of NCCL's profiler ABI v5 that the benchmark calls. It shares nothing with the plugin.
#pragma once
#include <cstddef>
#include <cstdint>

enum EventType : int {
  kGroup = 1 << 0,
  kColl = 1 << 1,
  kP2p = 1 << 2,
  kProxyOp = 1 << 3,
  kProxyStep = 1 << 4,
  kKernelCh = 1 << 6,
  kNetPlugin = 1 << 7,
  kGroupApi = 1 << 8,
  kCollApi = 1 << 9,
  kP2pApi = 1 << 10,
};

enum State : int {
  kSendGpuWait = 8,
  kSendWait = 9,
  kRecvWait = 10,
  kRecvFlushWait = 11,
  kRecvGpuWait = 12,
  kOpInProgress = 19,
  kSendPeerWait = 20,
  kKernelChStop = 22,
  kGroupStartApiStop = 23,
  kGroupEndApiStart = 24,
};

struct Descriptor {
  std::uint64_t type;
  void* parent;
  int rank;
  union {
    struct {
      std::uint64_t seq;
      const char* func;
      const void* send;
      void* recv;
      std::size_t count;
      int root;
      const char* datatype;
      std::uint8_t channels, warps;
      const char *algo, *proto;
      void* group;
    } coll;
    struct {
      const char* func;
      void* buffer;
      const char* datatype;
      std::size_t count;
      int peer;
      std::uint8_t channels;
      void* group;
    } p2p;
    struct {
      const char* func;
      std::size_t count;
      const char* datatype;
      void* stream;
      bool captured;
    } p2p_api;
    struct {
      bool captured;
      int depth;
    } group_api;
    struct {
      const char* func;
      std::size_t count;
      const char* datatype;
      int root;
      void* stream;
      bool captured;
    } coll_api;
    struct {
      int pid;
      std::uint8_t channel;
      int peer, steps, chunk, is_send;
    } op;
    struct {
      int index;
    } step;
    struct {
      std::uint8_t channel;
      std::uint64_t gpu_time;
    } kernel;
  };
};

using Logger = void (*)(int level, unsigned long flags, const char* file, int line, const char* format, ...);

struct Plugin {
  const char* name;
  int (*init)(void** context, std::uint64_t comm_id, int* mask, const char* comm_name, int nodes, int ranks,
              int rank, Logger);
  int (*start)(void* context, void** handle, Descriptor*);
  int (*stop)(void* handle);
  int (*state)(void* handle, int state, std::uint64_t* value);
  int (*finalize)(void* context);
};
