// Arrows from each send to its receive, drawn once both ends are in the timeline.
#pragma once

#include <mutex>

#include "cli/output_file.h"
#include "cli/read/slice.h"

namespace ringside::cli {

struct ArrowEnd {
  std::uint64_t id;
  bool is_head;
  std::uint32_t pid, tid;
  Nanos time;
};

// For a slice that sends or receives. `start` is in the timeline.
std::optional<ArrowEnd> arrow_end_of(const Slice& slice, std::size_t job, std::uint32_t pid, Nanos start);

class Arrows {
 public:
  // From any thread.
  void add(const std::vector<ArrowEnd>& ends);

  struct Counts {
    std::uint64_t drawn = 0, backwards = 0;
  };
  Counts write(OutputFile& output);

 private:
  std::mutex mutex_;
  std::vector<ArrowEnd> ends_;
};

// A time that is not negative, in microseconds.
std::string timestamp_text(Nanos time);

}  // namespace ringside::cli
