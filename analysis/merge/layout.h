// Where each file's events go in the merged timeline.
#pragma once

#include <map>

#include "analysis/job/clocks.h"
#include "analysis/merge/selection.h"

namespace ringside::analysis {

// PyTorch's pids are numbered as they come, up to this many.
constexpr unsigned kKinetoPids = 64;

struct Placement {
  const CaptureHeader* capture;
  std::size_t job;
  Nanos shift;  // from the file's times to the timeline's
  unsigned first_pid;
  std::string title;                   // goes before the name of each of its viewer processes
  std::set<std::int64_t> hidden_pids;  // by the filters
  bool overlaps = false;               // with an earlier placement of its group, whose slices it may repeat
};

struct Layout {
  Nanos base = kForever;
  std::vector<std::vector<Placement>> groups;  // a process's files, in the order to write them
  std::vector<std::vector<ClockEstimate>> clocks_by_job;
  std::vector<std::string> untied_paths;  // PyTorch's traces that belong to no process, and keep their clocks
};

// It points into both. Throws std::runtime_error if the selection leaves nothing.
Layout lay_out(const std::deque<Job>& jobs, const std::vector<CaptureHeader>& kineto_traces,
               const Selection& selection);

}  // namespace ringside::analysis
