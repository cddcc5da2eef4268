// A running trace's file: frames that cost little to write, from which its JSON is made afterwards.
// docs/formats.md has the layout.
#pragma once

#include "common/model/name_table.h"
#include "common/trace/metadata.h"
#include "common/trace/step_chunk.h"

namespace ringside {

constexpr std::string_view kPackedMagic = "ringside-packed-";

struct DroppedSoFar {
  std::uint64_t events;
};

// Each appends to `frames`. The first begins a file.
void pack(const CaptureInfo& info, std::string& frames);
void pack(const std::vector<std::string>& learned_names, std::string& frames);
void pack(const Communicator& comm, std::string& frames);
void pack(const Event& event, std::string& frames);
void pack(const StepChunk& steps, std::string& frames);
void pack(const Annotation& annotation, std::string& frames);
void pack(DroppedSoFar dropped, std::string& frames);

class PackedReader {
 public:
  // Gives the next bytes, and 0 at the end.
  using Read = std::function<std::size_t(char* buffer, std::size_t size)>;
  struct Visitor {
    std::function<void(const Communicator&)> on_communicator;
    std::function<void(const Event&)> on_event;
    std::function<void(const Annotation&)> on_annotation;
    std::function<void(DroppedSoFar)> on_dropped;
  };

  // From just after kPackedMagic. Throws std::runtime_error if it is of a newer version, or has no head.
  explicit PackedReader(Read read);

  const CaptureInfo& info() const { return info_; }
  // As far as it has read.
  const NameTable& names() const { return names_; }

  // False at the end, which may be in the middle of a frame, and at a damaged frame.
  bool read_frame(const Visitor& visitor);
  bool is_damaged() const { return is_damaged_; }
  // Of the file, up to the end of the last sound frame.
  std::uint64_t sound_bytes() const { return sound_bytes_; }

 private:
  // Shorter at the end.
  std::string_view take(std::size_t bytes);
  bool unpack(std::uint32_t type, std::string_view payload, const Visitor& visitor);

  Read read_;
  std::string buffer_;
  std::size_t taken_ = 0;
  std::uint64_t sound_bytes_ = 0;
  CaptureInfo info_;
  NameTable names_;
  bool is_damaged_ = false;
};

}  // namespace ringside
