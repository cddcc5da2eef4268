#include "layout.h"

namespace cpugpu {

const Layout* findLayout(int version) {
  static constexpr Layout known[] = {
      {.version = 22605,
       .abortFlag = 56,
       .channels = 64,
       .workStarted = 80,
       .workCompleted = 88,
       .workConsumed = 40,
       .ringIndex = 24,
       .workCounter = 352,
       .profilerTimestamps = false,
       .p2pPartsBitReversed = true},
      {.version = 22703, .ringIndex = 24, .workCounter = 352, .p2pPartsBitReversed = true},
      {.version = 22903},
      {.version = 23007, .collSize = 128, .collRecvBuffer = 24, .collSendBuffer = 32, .collSplit = 80},
      {.version = 23203, .fifoSlotSize = 32, .fifoOffset = 8, .fifoBytes = 16, .functionIdBits = 11},
  };
  for (const Layout& candidate : known)
    if (candidate.version == version) return &candidate;
  return nullptr;
}

}  // namespace cpugpu
