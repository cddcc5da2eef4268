// The fields of one trace event. A field that is missing or of the wrong type reads as its default.
#pragma once

#include "cli/read/capture.h"
#include "cli/read/json_file.h"

namespace ringside::cli {

// Tools such as jq turn large integers into floating point.
std::int64_t integer_of(Element value, std::int64_t otherwise = 0);
std::string_view string_of(Element value);

struct Slice {
  explicit Slice(Object event);

  char phase = 0;
  std::string_view category, name;
  std::int64_t pid = -1, tid = -1;
  Nanos start = 0, duration = 0;  // from the file's base time
  bool has_time = false;
  std::optional<Object> args;

  std::uint64_t lane() const {
    return static_cast<std::uint64_t>(pid) << 32 ^ static_cast<std::uint64_t>(tid);
  }
};

// The args of Ringside's operations.
struct SliceArgs {
  explicit SliceArgs(const Slice& slice);

  std::uint64_t comm = 0, seq = 0, replay = 0, task = 0, bytes = 0, step = 0, group_size = 0;
  int rank = -1, peer = -1, channel = -1;
  Nanos queued = 0;
  std::optional<Nanos> data_ready;
  Name function{}, datatype{};
  Source source{};
  Wait waiting_for = kUnknownWait;
  Flags flags = 0;
  std::string_view nic;  // valid as long as the event is
  std::uint64_t link_mbps = 0;
  int device = -1;
  bool is_nccl = false;
};

std::uint64_t comm_hash_of(Element text);
inline int rank_of(Element value) { return checked_rank(integer_of(value, -1)); }

}  // namespace ringside::cli
