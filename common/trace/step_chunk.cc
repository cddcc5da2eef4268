#include "common/trace/step_chunk.h"

#include <algorithm>
#include <utility>

#include "common/trace/bytes.h"

namespace ringside {
namespace {

static_assert(std::endian::native == std::endian::little);

Event event_of_op(const StepPacker::Task& task, const StepPacker::Op& op) {
  Event event{.source = Source::kProxy,
              .function = task.function,
              .flags = op.flags,
              .channel = op.channel,
              .comm = task.comm,
              .rank = task.rank,
              .peer = op.peer,
              .replay = task.replay,
              .task = task.task,
              .seq = task.seq,
              .start = op.start,
              .bytes = op.bytes};
  event.transfer = {.step = op.index, .pid = task.pid};
  return event;
}

// Moves `op` on to that step.
bool take_step(std::string_view& packed, Event& op, Step& step) {
  std::uint8_t indexes = 0, lengths = 0;
  if (!take_bytes(packed, indexes) || !take_bytes(packed, lengths)) return false;
  std::array<std::uint32_t, 4> times{};
  for (std::uint32_t& time : times) {
    const unsigned bytes = 1 + (lengths >> 6);
    if (packed.size() < bytes) return false;
    for (unsigned at = 0; at < bytes; ++at)
      time |= std::uint32_t{static_cast<std::uint8_t>(packed[at])} << 8 * at;
    packed.remove_prefix(bytes);
    lengths <<= 2;
  }
  const auto [since, early, middle, late] = times;
  op.start += since;
  op.transfer.step = static_cast<std::int32_t>(std::int64_t{op.transfer.step} + indexes);
  step = {op.start, op.start + early + middle + late, early, middle, late, op.bytes, op.transfer.step};
  return true;
}

}  // namespace

bool unpack_steps(std::string_view packed, const std::function<void(const Event&)>& visit) {
  StepPacker::Task task{};
  std::vector<Event> ops(StepPacker::kOpenOps);
  for (std::uint8_t tag = 0; take_bytes(packed, tag);) {
    if (tag == StepPacker::kTask) {
      if (!take_bytes(packed, task)) return false;
    } else if (tag == StepPacker::kOp) {
      StepPacker::Op op{};
      if (!take_bytes(packed, op) || op.number >= ops.size() || !is_sane(op.start)) return false;
      ops[op.number] = event_of_op(task, op);
    } else {
      Step step{};
      if (!take_step(packed, ops[tag], step)) return false;
      visit(step.event(ops[tag]));
    }
  }
  return true;
}

std::unique_ptr<StepChunk> StepPacker::take() {
  task_ = {};
  open_ = {};
  return std::exchange(chunk_, std::make_unique_for_overwrite<StepChunk>());
}

template <typename Entry>
void StepPacker::append(Tag tag, const Entry& entry) {
  char* const at = &chunk_->bytes[chunk_->size];
  chunk_->size += 1 + sizeof entry;
  *at = static_cast<char>(tag);
  std::memcpy(at + 1, &entry, sizeof entry);
}

void StepPacker::begin_op(std::uint8_t number, std::uint64_t op_handle, const Event& op, const Step& step) {
  const Task task{op.task, op.seq, op.replay, op.rank, op.transfer.pid, op.comm, op.function};
  if (chunk_->size == 0 || task != task_) {
    task_ = task;
    append(kTask, task);
    if (std::ranges::count(chunk_->comms, op.comm) == 0) chunk_->comms.push_back(op.comm);
  }
  const auto bytes = static_cast<std::uint32_t>(step.bytes);
  append(kOp, Op{number, step.start, step.index, op.peer, bytes, op.flags, op.channel});
  open_[number] = {op_handle, step.start, step.index, bytes};
  chunk_->earliest = std::min(chunk_->earliest, step.start);
}

}  // namespace ringside
