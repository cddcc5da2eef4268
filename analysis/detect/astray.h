// Where ranks wait for each other, tells those that left the common path from those that kept to it.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {

struct WaitFor {
  const StuckOp* waiter;
  const Rank* absent;
};

// Of the ranks that wait in a circle, those in the operation that the fewest are in. Empty if none has fewer.
std::set<const Rank*> astray_in_deadlock(const std::vector<StuckOp>& stuck_ops,
                                         const std::vector<WaitFor>& waits);

// Those that called a collective, if most of its ranks did not, and on more hosts.
std::set<const Rank*> extra_callers(const RankOp& call, const std::set<const Rank*>& absent);

Hang::LastCalls last_calls_of(const Rank& rank, const Job& job);

}  // namespace ringside::analysis
