// What the digests alone show of a job's whole life: when it lost time, how much, and whose own work grew by
// that much while the others waited.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"
#include "analysis/pace/pace.h"

namespace ringside::analysis {

struct Episode : LostTime {
  enum class Shape { kStop, kShortStops, kSlowSteps };

  Shape shape;
  Loss loss{};                       // as one process saw it, unless it is a stop
  std::optional<Finding> finding{};  // if one host caused it; with no cost
  bool is_common = false;            // most ranks' own work grew
  bool is_planned = false;
  bool is_measured = true;  // by step time
};

// Those that are likeliest to matter come first.
std::vector<Episode> find_episodes(const Job& job, Period asked);

// The processes whose digests show the job's pace, the best first.
std::vector<const Process*> pace_witnesses(const Job& job);

}  // namespace ringside::analysis
