// What the search for a hang goes by.
#pragma once

#include <deque>
#include <set>

#include "analysis/detect/findings.h"
#include "analysis/detect/stuck_ops.h"
#include "analysis/job/clocks.h"

namespace ringside::analysis {

class UnansweredCalls {
 public:
  // It has none unless nothing is seen to run in the job, and all its ranks have long been quiet.
  explicit UnansweredCalls(const Job& job);

  // They point into this object.
  const std::vector<StuckOp>& stuck_ops() const { return stuck_ops_; }

 private:
  ShapeSet shapes_;
  std::deque<Op> ops_;
  std::vector<StuckOp> stuck_ops_;
};

struct StuckJob {
  StuckJob(const Job& whole, const UnansweredCalls& unanswered);

  // Empty if that rank is not what `stuck` waits for.
  std::optional<Hang::Cause> fault_of(const CommMember& member, const OpKey& key, const StuckOp& stuck) const;

  const Job& job;
  std::vector<int> missing;
  Clocks clocks;
  std::vector<StuckOp> stuck_ops;
  std::map<const Rank*, bool> waits_for_peers;  // has every rank that is stuck
  std::map<const Rank*, StuckOp> calls;         // but those that are inside a call
  std::set<const Op*> begun;
  std::map<const Rank*, Nanos> first_begun_call;
  std::set<std::size_t> stalled;  // the nodes, in the collective that is being looked at
};

bool has_open_kernel(const StuckOp& stuck);

struct StoppedLink {
  const CommMember* sender;
  int channel;
  bool has_sent_all;
};

// Those on which that rank waits for data that the sender has handed over.
std::vector<StoppedLink> stopped_links_into(const RankOp& waiter);

// Places in the communicator's `nodes`. Empty if no send waits for a GPU.
std::set<std::size_t> stalled_nodes(const Comm& comm, const Op& collective);

// The first collective of its function that some ranks of a communicator have called, and others have not.
struct Absence {
  RankOp call;  // of one of the callers
  std::set<const Rank*> callers, absent;
};

// From the dumps and maps that were written after `since`. Where two sets of ranks each wait for the other,
// the smaller has gone astray, so only its absence is given.
std::vector<Absence> absences_in(const Job& job, Nanos since);

bool may_wait_in_broadcast(const Rank& rank);

// Of ranks that all may, those that cannot be shown to wait for another of them.
std::set<const Rank*> first_in_broadcast(const std::set<const Rank*>& ranks);

struct Suspect {
  Hang::Cause cause;
  const Rank* rank;  // none if it has no file
  int number;
  const StuckOp* stuck;             // of a rank that waits for it
  std::optional<RankOp> awaited{};  // where a rank waits for it, if not in `stuck`
  const Rank* receiver = nullptr;
  int channel = -1;

  RankOp waiter() const { return awaited.value_or(stuck->rank_op); }
};

struct Astray {
  std::set<const Rank*> ranks;
  bool broke_with_past = false;
};

// Of the ranks that wait in a circle, those that broke with their own past, or else those in the operation
// that the fewest are in. Empty with no circle.
Astray astray_in_deadlock(const std::vector<StuckOp>& stuck_ops, const std::vector<Suspect>& suspects);

// Those that called a collective, if most of its ranks did not, and on more hosts.
std::set<const Rank*> extra_callers(const RankOp& call, const std::set<const Rank*>& absent);

Hang::Call named(const RankOp& call, const Job& job);
Hang::LastCalls last_calls_of(const Rank& rank, const Job& job);
// Of their latest collectives, in the communicators that both are in.
std::optional<Hang::Divergence> first_divergence(const Rank& rank, const Rank& other, const Job& job);

struct Suspects {
  std::vector<Suspect> suspects;
  std::vector<std::pair<RankOp, int>> waits;  // for that rank
  std::set<const Rank*> waiting_unseen;
  Astray astray;
};

Finding finding_for(const Suspect& culprit, const Suspects& found, const StuckJob& stuck);

}  // namespace ringside::analysis
