// Steps that have ended, in a tenth of the room of their events. docs/formats.md has the layout.
#pragma once

#include <bit>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "common/base/hash.h"
#include "common/model/step.h"

namespace ringside {

struct StepChunk {
  static constexpr std::size_t kRoom = 32 << 10;

  std::string_view used() const { return {bytes.data(), size}; }

  std::uint32_t size = 0, step_count = 0;
  Nanos earliest = kForever, latest = 0;
  std::vector<CommId> comms;
  std::array<char, kRoom> bytes;
};

// Oldest first. A dump shares them with the history, and so needs no copy.
using StepChunks = std::vector<std::shared_ptr<const StepChunk>>;

// Of a chunk's used bytes. False if they are damaged.
bool unpack_steps(std::string_view packed, const std::function<void(const Event&)>& visit);

class StepPacker {
 public:
  // An entry begins with the number of a step's open operation, or with one of these.
  enum Tag : std::uint8_t { kOpenOps = 254, kTask = kOpenOps, kOp };
  struct [[gnu::packed]] Task {
    std::uint64_t task, seq;
    std::uint32_t replay;
    std::int32_t rank, pid;
    CommId comm;
    Name function;
    bool operator==(const Task&) const = default;
  };
  // Of the latest task.
  struct [[gnu::packed]] Op {
    std::uint8_t number;
    Nanos start;  // of its latest step, like the index
    std::int32_t index, peer;
    std::uint32_t bytes;
    Flags flags;
    std::int16_t channel;
  };

  StepPacker() { take(); }

  // The chunk must not be full. False for a step that does not fit: it took seconds, or its waits are not
  // known.
  [[gnu::always_inline]] bool add(std::uint64_t op_handle, const Event& op, const Step& step) {
    const Nanos duration = step.end - step.start;
    if (duration > UINT32_MAX || step.early + step.middle + step.late != duration) [[unlikely]]
      return false;
    const auto number = static_cast<std::uint8_t>((op_handle * kGoldenRatio >> 32) * kOpenOps >> 32);
    Open& open = open_[number];
    if (open.handle != op_handle || !follows(step, open)) [[unlikely]]
      begin_op(number, op_handle, op, step);
    const std::array<Nanos, 4> times{step.start - open.start, step.early, step.middle, step.late};
    const auto indexes = static_cast<char>(step.index - open.index);
    open.start = step.start;
    open.index = step.index;
    StepChunk& chunk = *chunk_;
    chunk.latest = step.end;
    ++chunk.step_count;

    char* const head = &chunk.bytes[chunk.size];
    __builtin_prefetch(head + kBytesAhead, /*to write*/ 1);
    char* at = head + 3;
    unsigned lengths = 0;
#pragma GCC unroll 4
    for (const Nanos time : times) {
      const auto value = static_cast<std::uint32_t>(time);
      const unsigned more_bytes = (std::bit_width(value | 1) - 1) / 8;
      std::memcpy(at, &value, sizeof value);
      at += 1 + more_bytes;
      lengths = lengths << 2 | more_bytes;
    }
    head[0] = static_cast<char>(number);
    head[1] = indexes;
    head[2] = static_cast<char>(lengths);
    chunk.size = at - chunk.bytes.data();
    return true;
  }

  const StepChunk& chunk() const { return *chunk_; }
  bool is_full() const { return chunk_->size > StepChunk::kRoom - kMostBytesOfStep; }
  // And begins the next.
  std::unique_ptr<StepChunk> take();

 private:
  static constexpr std::size_t kMostBytesOfStep = 128, kBytesAhead = 256;

  struct Open {
    std::uint64_t handle;
    Nanos start;
    std::int32_t index;
    std::uint32_t bytes;
  };

  static bool follows(const Step& step, const Open& open) {
    return step.bytes == open.bytes && static_cast<std::uint64_t>(step.start - open.start) <= UINT32_MAX &&
           static_cast<std::uint64_t>(std::int64_t{step.index} - open.index) <= UINT8_MAX;
  }
  void begin_op(std::uint8_t number, std::uint64_t op_handle, const Event& op, const Step& step);
  template <typename Entry>
  void append(Tag tag, const Entry& entry);

  std::unique_ptr<StepChunk> chunk_;
  Task task_{};
  std::array<Open, kOpenOps> open_{};
};

}  // namespace ringside
