// What a callback leaves for the collector: one cache line, with no pointers.
#pragma once

#include <array>

#include "common/model/event.h"
#include "plugin/base/fabric_call.h"
#include "plugin/capture/handle.h"

namespace ringside {

// A record can only refer to records of an earlier stage, or of its own stage and thread. A thread has a
// ring for each stage, so the collector sees parents before children by reading stage after stage.
enum Stage : std::uint8_t { kCallStage, kTaskStage, kStartStage, kEndStage, kStages };

enum class RecordType : std::uint8_t {
  // kCallStage
  kCall,
  kText,  // part of the name of the range or mark that follows
  kRangePush,
  kRangePop,
  kMark,
  kTrainingStep,
  kGcPause,  // its number is in microseconds
  // kTaskStage
  kCommIdentity,  // ABI v1 to v3 give it with each task
  kTask,
  kTaskExtras,  // follows its task
  kLaunch,      // CUPTI's number for the kernel that runs the tasks that follow
  // kStartStage
  kOpStart,
  kKernelStart,
  kDetailStart,
  kFabricPost,
  kFabricTie,
  // kEndStage
  kStep,
  kOpEnd,
  kFabricCompletion,
  kFabricClose,
  kValue,  // a stamp or a count that an open kernel or detail reported
  kStop,   // may bring a value too, or 0
};

constexpr Stage stage_of(RecordType type) {
  if (type >= RecordType::kStep) return kEndStage;
  if (type >= RecordType::kOpStart) return kStartStage;
  return type >= RecordType::kCommIdentity ? kTaskStage : kCallStage;
}

// Calls use this too, with their API group as the parent.
struct TaskRecord {
  Handle parent;
  std::uint64_t seq, count;
  std::uint32_t plan;
  std::int32_t peer;
  std::uint32_t training_step;
  Name function, datatype, algorithm, protocol;
};

struct TaskExtras {
  std::uint64_t user_tag;
  Name label;
  bool symmetric;
};

struct CommIdentity {
  std::uint64_t hash;
  std::int32_t rank;
};

// Under PXN the parent is the sibling's, and Record::comm holds a clue::SiblingsComm.
struct OpStart {
  Handle parent;
  std::int32_t rank, peer, steps, pid;
};

// `first` and `second` end the first two waits (see waits_of_step). Each tick is 0 until it has come.
struct StepTimes {
  Ticks start, first, second, end;
  std::uint32_t bytes;
  std::int32_t index;
};

// Kernels use this too, with their stamp as the first value.
struct DetailStart {
  Handle parent;
  std::array<std::int64_t, 3> values;
  Kind kind;
  Name label;
};

struct AnnotationRecord {
  std::int32_t thread;
  std::uint32_t number;
  std::uint32_t name_bytes;
};

// A post or a completion. Its endpoint, if known, is in Record::comm.
struct FabricRecord {
  std::uint64_t context, bytes;
  std::uint32_t domain, queue;
  std::uint32_t retries, link_mbps;
  std::uint16_t error;
  Name nic;
  FabricCall call;
  std::uint16_t overhead;  // of a post's bytes, those that are a header or a control message
};
// For a post that will have no completion, and for one whose completion may come on any queue.
constexpr std::uint32_t kNoQueue = 0, kAnyQueue = ~kNoQueue;

struct FabricTie {
  std::uint64_t context;
  Handle op;  // 0 if only `is_control` is known
  std::uint32_t domain;
  std::int32_t step;
  FabricCall call;
  bool is_control;
};

// Record::flags
namespace fabric_flag {
constexpr std::uint8_t kMany = 1;  // a buffer for many messages, until it is released
constexpr std::uint8_t kSized = 2, kTransmitted = 4, kReceived = 8, kWrittenByPeer = 16, kReleased = 32;
}  // namespace fabric_flag
namespace record_flag {
constexpr std::uint8_t kSend = 1, kForeign = 2, kP2p = 4, kCopyEngine = 8, kNoStamps = 16, kBegunAtStart = 32;
constexpr std::uint8_t kFromTicket = 64;  // its parent is its ticket, whose record has the rest
}  // namespace record_flag

struct alignas(64) Record {
  Ticks ticks;    // when it was made
  Handle handle;  // a step's is that of its proxy operation
  CommId comm;
  RecordType type;
  std::uint8_t flags;
  std::uint8_t channel;  // a task's: how many
  union {
    TaskRecord task;
    TaskExtras extras;
    CommIdentity identity;
    OpStart op;
    Ticks op_begun;  // 0 if NCCL never said
    StepTimes step;
    DetailStart detail;
    std::uint64_t value;
    AnnotationRecord annotation;
    FabricRecord fabric;
    FabricTie tie;
    std::array<char, 40> text;
  };
};
static_assert(sizeof(Record) == 64);

}  // namespace ringside
