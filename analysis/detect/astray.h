// Where ranks wait for each other, tells those that left the common path from those that kept to it.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {

struct WaitFor {
  const StuckOp* waiter;
  const Rank* absent;
};

struct Astray {
  std::set<const Rank*> ranks;
  bool broke_with_past = false;
};

// Of the ranks that wait in a circle, those that broke with their own past, or else those in the operation
// that the fewest are in. Empty with no circle.
Astray astray_in_deadlock(const std::vector<StuckOp>& stuck_ops, const std::vector<WaitFor>& waits);

// Those that called a collective, if most of its ranks did not, and on more hosts.
std::set<const Rank*> extra_callers(const RankOp& call, const std::set<const Rank*>& absent);

Hang::LastCalls last_calls_of(const Rank& rank, const Job& job);
// Of their latest collectives, in the communicators that both are in.
std::optional<Hang::Divergence> first_divergence(const Rank& rank, const Rank& other, const Job& job);

}  // namespace ringside::analysis
