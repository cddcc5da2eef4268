// Arrows from each send to its receive, drawn once both ends are in the timeline.
#pragma once

#include <mutex>

#include "analysis/merge/selection.h"
#include "analysis/read/slice.h"

namespace ringside::analysis {

struct ArrowEnd {
  std::uint64_t id;
  bool is_head;
  std::uint32_t pid, tid;
  Nanos time;
};

// For a slice that sends or receives. `start` is in the timeline.
std::optional<ArrowEnd> arrow_end_of(const Slice& slice, NameTable& names, std::size_t job, std::uint32_t pid,
                                     Nanos start);

class Arrows {
 public:
  // From any thread.
  void add(const std::vector<ArrowEnd>& ends);

  struct Counts {
    std::uint64_t drawn = 0, backwards = 0;
  };
  Counts write(const TimelineSink& sink);

 private:
  std::mutex mutex_;
  std::vector<ArrowEnd> ends_;
};

// A time that is not negative, in microseconds.
std::string timestamp_text(Nanos time);

}  // namespace ringside::analysis
