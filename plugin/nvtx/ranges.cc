#include "plugin/nvtx/ranges.h"

#include <pthread.h>

#include <cstdlib>

#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "plugin/nvtx/domain.h"

namespace ringside::nvtx {
namespace {

// Later communicators, and work for other processes, share one domain.
constexpr std::size_t kMaxCommunicators = 1024, kMaxDevices = 64;
constexpr std::size_t kTasksKept = 4096;

struct Range {
  Handle event;  // 0 unless it is open
  Domain* domain;
  nvtxRangeId_t id;

  void end() {
    if (std::exchange(event, 0) != 0) domain->end(id);
  }
};

struct StepRange : Range {
  std::int32_t index;
  std::uint8_t waits_marked;
};

struct OpRanges : Range {
  Row row;
  std::array<StepRange, kLanes> steps;

  void end_all() {
    for (StepRange& step : steps) step.end();
    end();
  }
};

// Nsight Systems loses a range that ends on another thread, so each thread keeps its own. NCCL omits some
// stops, so a range also ends when its place is needed. All zeroes is the starting state.
struct ThreadRanges {
  std::array<Range, kTasksKept> tasks;
  std::array<OpRanges, kOpSlots> ops;
};

// What a proxy thread needs to know of a task. Its writer clears `task` first, and sets it last.
struct TaskNote {
  std::atomic<Handle> task;
  std::atomic<std::uint64_t> bytes;
  std::atomic<Name> function;
};

// Never freed, as NCCL's threads go on calling while the process exits.
struct Shared {
  NvtxDomains choice;
  pthread_key_t thread_key{};
  Domain common{"Ringside"};
  std::array<std::atomic<Domain*>, kMaxCommunicators> by_comm{};
  std::array<std::atomic<Domain*>, kMaxDevices> by_device{};
  std::array<TaskNote, 4 * kTasksKept> notes{};
} * shared;

void end_ranges_of_thread(void* ranges) {
  for (Range& task : static_cast<ThreadRanges*>(ranges)->tasks)
    if (task.event != 0) task.end();
  for (OpRanges& op : static_cast<ThreadRanges*>(ranges)->ops)
    if (op.event != 0) op.end_all();
  std::free(ranges);
}

ThreadRanges* own_ranges() { return static_cast<ThreadRanges*>(pthread_getspecific(shared->thread_key)); }

// Its pages are touched only as they are used.
ThreadRanges* own_ranges_or_new() {
  if (ThreadRanges* ranges = own_ranges()) return ranges;
  void* ranges = std::calloc(1, sizeof(ThreadRanges));
  if (pthread_setspecific(shared->thread_key, ranges) != 0) std::free(ranges);
  return own_ranges();
}

Domain& domain_of(CommId comm) {
  Domain* own = comm < kMaxCommunicators ? shared->by_comm[comm].load() : nullptr;
  return own ? *own : shared->common;
}

TaskNote& note_of(Handle task) { return shared->notes[spread_of(task) % shared->notes.size()]; }

StepRange* find_step(Handle step) {
  ThreadRanges* ranges = handle::type_of(step) == HandleType::kStep && step != 0 ? own_ranges() : nullptr;
  StepRange* range = ranges ? &ranges->ops[slot_of(step)].steps[lane_of(step)] : nullptr;
  return range && range->event == step ? range : nullptr;
}

}  // namespace

void prepare(NvtxDomains domains) {
  shared = new Shared{domains};
  if (const int error = pthread_key_create(&shared->thread_key, end_ranges_of_thread))
    throw_error(error, "cannot create a thread key");
}

void add_communicator(const Communicator& comm) {
  if (comm.id >= kMaxCommunicators) return;
  if (shared->choice == NvtxDomains::kPerComm) {
    // Up to NCCL 2.26 its hash and rank are not known yet.
    const std::string title =
        comm.rank < 0 ? "communicator " + std::to_string(comm.id)
                      : hex(comm.hash) + (comm.name.empty() ? "" : " (" + printable(comm.name) + ")") +
                            " rank " + std::to_string(comm.rank);
    shared->by_comm[comm.id] = new Domain("Ringside " + title);
  } else if (comm.gpu >= 0 && comm.gpu < static_cast<int>(kMaxDevices)) {
    std::atomic<Domain*>& domain = shared->by_device[comm.gpu];
    if (!domain) domain = new Domain("Ringside GPU " + std::to_string(comm.gpu));
    shared->by_comm[comm.id] = domain.load();
  }
}

void begin_task(CommId comm, Handle task, Name function, std::uint64_t bytes) noexcept {
  ThreadRanges* ranges = own_ranges_or_new();
  if (!ranges) return;
  TaskNote& note = note_of(task);
  note.task = 0;
  note.bytes = bytes;
  note.function = function;
  note.task = task;
  Range& range = ranges->tasks[spread_of(task) % kTasksKept];
  range.end();
  range = {task, &domain_of(comm), domain_of(comm).begin_task(function, bytes)};
}

void begin_op(CommId comm, Handle op, Handle task, std::uint8_t channel, bool sends) noexcept {
  ThreadRanges* ranges = own_ranges_or_new();
  if (!ranges) return;
  const TaskNote& note = note_of(task);
  const bool was_known = task != 0 && note.task == task;
  const std::uint64_t bytes = note.bytes;
  const Name function = note.function;
  const bool known = was_known && note.task == task;

  OpRanges& range = ranges->ops[slot_of(op)];
  range.end_all();
  range.event = op;
  range.domain = &domain_of(comm);
  range.row = {channel, sends};
  range.id = range.domain->begin_op(range.row, known ? function : Name::kNone,
                                    known ? std::optional(bytes) : std::nullopt);
}

void begin_step(Handle step, std::int32_t index) noexcept {
  ThreadRanges* ranges = own_ranges();
  OpRanges* op = ranges ? &ranges->ops[slot_of(step)] : nullptr;
  if (!op || op->event == 0) return;
  StepRange& range = op->steps[lane_of(step)];
  // NCCL starts a receive again each time that the transport declines it.
  if (range.event != 0 && range.index == index && range.waits_marked == 0) return void(range.event = step);
  range.end();
  range = {{step, op->domain, op->domain->begin_step(op->row, lane_of(step))}, index, 0};
}

void mark_wait(Handle step, Wait wait, std::optional<std::uint64_t> bytes) noexcept {
  StepRange* range = find_step(step);
  if (!range || (range->waits_marked & 1 << wait)) return;
  range->waits_marked |= 1 << wait;
  range->domain->mark_wait(own_ranges()->ops[slot_of(step)].row, lane_of(step), wait, bytes);
}

void end(Handle event) noexcept {
  if (StepRange* step = find_step(event)) return step->end();
  ThreadRanges* ranges = event != 0 ? own_ranges() : nullptr;
  if (!ranges) return;
  if (OpRanges& op = ranges->ops[slot_of(event)]; op.event == event) op.end_all();
  if (Range& task = ranges->tasks[spread_of(event) % kTasksKept]; task.event == event) task.end();
}

}  // namespace ringside::nvtx
