#include "common/trace/packed_trace.h"

#include <ringside/ringside.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "common/base/text.h"
#include "common/trace/bytes.h"

namespace ringside {
namespace {

constexpr std::string_view kPackedVersion = "1\n";
constexpr std::size_t kPackedReadBytes = 64 << 10;

// All these, and Event, are in files that later releases must read.
static_assert(static_cast<int>(Name::kFirstLearned) == 42, "the learned names of a file begin there");
enum FrameType : std::uint32_t { kNames = 1, kCommunicator, kEvent, kSteps, kAnnotation, kDropped };
struct FrameHead {
  std::uint32_t type, bytes;
};
struct PackedInfo {
  ringside_process process;
  Nanos unix_offset, started, earliest;
};
// The name follows each of these two.
struct PackedCommunicator {
  std::uint64_t hash;
  CommId id;
  std::int32_t rank, ranks, nodes, abi;
  std::uint8_t gpu_timing, gpu_timing_now;
  std::uint16_t unused;
};
struct PackedAnnotation {
  Nanos start, end;
  std::uint64_t task;
  std::int32_t thread;
  std::uint32_t number, tasks;
  std::uint16_t type, unfinished;
};

template <typename Plain>
std::string_view as_bytes(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

void add_frame(FrameType type, std::string_view payload, std::string_view more, std::string& frames) {
  frames += as_bytes(FrameHead{type, static_cast<std::uint32_t>(payload.size() + more.size())});
  frames += payload;
  frames += more;
}

bool is_sound(const Event& event) {
  const Nanos data_ready = is_task(event.kind)             ? event.task_facts.data_ready
                           : event.kind == Kind::kP2pGroup ? event.group.data_ready
                                                           : 0;
  return event.kind <= Kind::kCopyBatch && std::ranges::all_of(event.waits, is_sane) &&
         std::ranges::all_of(std::array{event.origin, event.start, event.end, data_ready}, is_sane);
}

}  // namespace

void pack(const CaptureInfo& info, std::string& frames) {
  frames.append(kPackedMagic).append(kPackedVersion);
  frames += as_bytes(PackedInfo{info.process, info.unix_offset, info.started, info.earliest});
}

void pack(const std::vector<std::string>& learned_names, std::string& frames) {
  std::string text;
  for (const std::string& name : learned_names) text += name + '\0';
  add_frame(kNames, text, "", frames);
}

void pack(const Communicator& comm, std::string& frames) {
  const PackedCommunicator packed{
      comm.hash,  comm.id,  comm.rank,       comm.ranks,
      comm.nodes, comm.abi, comm.gpu_timing, static_cast<std::uint8_t>(comm.gpu_timing_now),
      0};
  add_frame(kCommunicator, as_bytes(packed), comm.name, frames);
}

void pack(const Event& event, std::string& frames) { add_frame(kEvent, as_bytes(event), "", frames); }

void pack(const StepChunk& steps, std::string& frames) { add_frame(kSteps, steps.used(), "", frames); }

void pack(const Annotation& annotation, std::string& frames) {
  const PackedAnnotation packed{annotation.start,  annotation.end,   annotation.task, annotation.thread,
                                annotation.number, annotation.tasks, annotation.type, annotation.unfinished};
  add_frame(kAnnotation, as_bytes(packed), annotation.name, frames);
}

void pack(DroppedSoFar dropped, std::string& frames) { add_frame(kDropped, as_bytes(dropped), "", frames); }

PackedReader::PackedReader(Read read) : read_(std::move(read)) {
  const std::string version(take(kPackedVersion.size()));
  if (version.size() == kPackedVersion.size() && version != kPackedVersion)
    throw std::runtime_error("written by a newer Ringside, or changed as if it were text");
  PackedInfo head{};
  if (std::string_view bytes = take(sizeof head); !take_bytes(bytes, head))
    throw std::runtime_error("cut short before its first event");
  if (!is_sane(head.started) || !is_sane(head.earliest) || !is_sane(head.unix_offset / 4))
    throw std::runtime_error("its head is damaged");
  info_ = {"trace", head.process, head.unix_offset, head.started, head.earliest};
  sound_bytes_ = kPackedMagic.size() + version.size() + sizeof head;
}

std::string_view PackedReader::take(std::size_t bytes) {
  while (buffer_.size() - taken_ < bytes) {
    buffer_.erase(0, std::exchange(taken_, 0));
    const std::size_t kept = buffer_.size();
    buffer_.resize(kept + kPackedReadBytes);
    buffer_.resize(kept + read_(&buffer_[kept], kPackedReadBytes));
    if (buffer_.size() == kept) break;
  }
  const std::string_view taken = std::string_view(buffer_).substr(taken_, bytes);
  taken_ += taken.size();
  return taken;
}

bool PackedReader::read_frame(const Visitor& visitor) {
  FrameHead head{};
  // After a power cut, a file can end in zeroes.
  if (std::string_view bytes = take(sizeof head); !take_bytes(bytes, head) || head.type == 0) return false;
  is_damaged_ = head.bytes > StepChunk::kRoom;
  if (is_damaged_) return false;
  const std::string_view payload = take(head.bytes);
  if (payload.size() < head.bytes) return false;
  is_damaged_ = !unpack(head.type, payload, visitor);
  if (!is_damaged_) sound_bytes_ += sizeof head + head.bytes;
  return !is_damaged_;
}

bool PackedReader::unpack(std::uint32_t type, std::string_view payload, const Visitor& visitor) {
  const auto name = [&payload] { return std::string(payload.substr(0, RINGSIDE_MAX_NAME_BYTES)); };
  if (type == kSteps) return unpack_steps(payload, visitor.on_event);
  if (Event event; type == kEvent && take_bytes(payload, event) && is_sound(event)) {
    visitor.on_event(event);
  } else if (PackedCommunicator comm{}; type == kCommunicator && take_bytes(payload, comm)) {
    visitor.on_communicator({.id = comm.id,
                             .hash = comm.hash,
                             .name = name(),
                             .rank = comm.rank,
                             .ranks = comm.ranks,
                             .nodes = comm.nodes,
                             .abi = comm.abi,
                             .gpu_timing = comm.gpu_timing != 0,
                             .gpu_timing_now = gpu_timing_from(comm.gpu_timing_now)});
  } else if (PackedAnnotation one{};
             type == kAnnotation && take_bytes(payload, one) && is_sane(one.start) && is_sane(one.end)) {
    visitor.on_annotation({static_cast<Annotation::Type>(one.type), one.unfinished != 0, one.thread,
                           one.number, one.start, one.end, name(), one.task, one.tasks});
  } else if (DroppedSoFar dropped{}; type == kDropped && take_bytes(payload, dropped)) {
    visitor.on_dropped(dropped);
  } else if (type == kNames) {
    std::vector<std::string> learned;
    while (!payload.empty())
      learned.emplace_back(take_until({"\0", 1}, payload).substr(0, sizeof(ringside_name)));
    names_ = NameTable(std::move(learned));
  } else {
    return false;
  }
  return true;
}

}  // namespace ringside
