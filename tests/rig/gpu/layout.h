// Where NCCL keeps what its kernels read. Every number is a byte offset or size taken from the
// libraries' debug information:  gdb -batch -ex 'ptype/o struct ncclDevWorkColl' libnccl.so.2
#pragma once

#include <cstddef>
#include <cstdint>

namespace cpugpu {

// What differs between releases. The defaults are those of 2.29.
struct Layout {
  int version;  // as ncclGetVersion gives it

  // ncclKernelComm (ncclDevComm before 2.28)
  size_t abortFlag = 48, channels = 56, workStarted = 72, workCompleted = 80;
  size_t workConsumed = 0;  // 0: the host learns of consumed work from CUDA events instead
  // ncclDevChannel
  size_t ringIndex = 32, workCounter = 360;
  // ncclDevWorkColl
  size_t collSize = 96, collRecvBuffer = 8, collSendBuffer = 16, collSplit = 56;
  // ncclConnFifo. The offset is an int at 4 or a long at 8: its low half is enough.
  size_t fifoSlotSize = 24, fifoOffset = 4, fifoBytes = 8;
  // ncclDevWorkBatch
  unsigned functionIdBits = 15;

  bool profilerTimestamps = true;  // false: one bare counter per channel
  bool p2pPartsBitReversed = false;
};

// Null for a release that is not in the table.
const Layout* findLayout(int version);

// What is the same in every release in the table.
namespace fixed {
constexpr size_t commRank = 0, commRanks = 4, commSimpleBufferBytes = 24, commP2pStepBytes = 28;
constexpr size_t channelSize = 368, channelPeers = 0, ringPrev = 8, ringNext = 12, ringRanks = 16;
constexpr size_t connSize = 152, connsPerDirection = 2, connSimpleBuffer = 16, connTail = 48, connHead = 56,
                 connStepBytes = 72, connFifo = 96, connStep = 104;
constexpr size_t fifoMode = 0;
constexpr size_t collFirstChannel = 0, collLastChannel = 1, collFlags = 3, collRoot = 4;
constexpr uint8_t collProfiled = 0x80;
constexpr size_t collGrainBytes = 512;
constexpr size_t profilerSlots = 64;
constexpr uint64_t fifoSteps = 8;
}  // namespace fixed

// The start of a kernel's parameter block. An array of BatchHeader follows it.
struct LaunchHeader {
  std::byte* comm;
  uint64_t channelMask;
  enum : uint8_t { inParameters, inFifo, inPersistentBuffer } storage;
  uint32_t storageMask;
  std::byte* storageBase;
};

struct BatchHeader {
  uint32_t toNext : 14, nextIsSameBatch : 1, workType : 2, function : 15;
  uint32_t firstOffset;
  uint64_t presentItems;
};

// One send and one receive; index 0 of each pair is the send.
struct P2pItem {
  std::byte* buffer[2];
  size_t bytes[2];
  int peer[2];
  uint8_t channelCount, firstChannel;
  uint8_t parts[2];
  uint8_t packedChunkBytes[2];
  uint8_t usesLL : 2, registered : 4, profiled : 1;
};
static_assert(sizeof(LaunchHeader) == 32 && sizeof(BatchHeader) == 16 && sizeof(P2pItem) == 48);

template <typename T>
T& field(std::byte* base, size_t offset) {
  return *reinterpret_cast<T*>(base + offset);
}

}  // namespace cpugpu
