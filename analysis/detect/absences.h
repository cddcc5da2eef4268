// Who waits for whom, by the ranks' positions alone. Without GPU timing, nothing else shows a wait on NVLink.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// The first collective of its function that some ranks of a communicator have called, and others have not.
struct Absence {
  RankOp call;  // of one of the callers
  std::set<const Rank*> callers, absent;
};

// From the dumps and maps that were written after `since`. Where two sets of ranks each wait for the other,
// the smaller has gone astray, so only its absence is given.
std::vector<Absence> absences_in(const Job& job, Nanos since);

}  // namespace ringside::analysis
