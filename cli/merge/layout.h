// Where each file's events go in the merged timeline.
#pragma once

#include <map>

#include "cli/commands.h"
#include "cli/job/clocks.h"

namespace ringside::cli {

// PyTorch's pids are numbered as they come, up to this many.
constexpr unsigned kKinetoPids = 64;

struct Placement {
  const Capture* capture;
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
};

// Complains of PyTorch traces that it cannot tie to a host. Throws if the filters leave nothing.
Layout lay_out(const std::deque<Job>& jobs, const std::vector<Capture>& captures,
               const MergeOptions& options);

}  // namespace ringside::cli
