// How each rank ended and when, on one clock. One end can have caused another only if it was surely earlier.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct RankEnd {
  enum class Kind {
    kFailed,        // by itself: an exception, a fatal signal, an exit status, the OOM killer
    kKilled,        // in a way that may as well be a launcher's, or that is not known
    kStopped,       // it was asked to
    kLost,          // its host's record ends
    kGaveUp,        // waiting for others
    kNetworkError,  // NCCL had an error
    // These are no failure.
    kFinished,
    kAlive,
    kUnseen,
  };

  bool is_failure() const { return kind < Kind::kFinished; }
  const ProcessEnd& record() const { return rank->process->ending; }
  const std::string& host() const { return rank->host(); }
  bool was_before(const RankEnd& other) const {
    return latest + (host() == other.host() ? 0 : clock_error + other.clock_error) <= other.earliest;
  }

  const Rank* rank;
  Kind kind = Kind::kUnseen;
  Nanos earliest = 0, latest = 0;  // between which it began to end
  Nanos last_alive = 0;
  Nanos clock_offset = 0, clock_error = 0;  // add the first for a time by its own clock
};

// One for each process.
std::vector<RankEnd> ends_of_ranks(const Job& job);
// Those failures that no other was surely before, the earliest first.
std::vector<const RankEnd*> first_failures(const std::vector<RankEnd>& ends);

// By its own clock: its last call, or the last progress of its work.
Nanos last_progress_of(const Process& process);
// Nanoseconds for which its work had stood still, if it had any open.
std::optional<double> wait_at_end_of(const Process& process);
bool has_closed_all(const Process& process);

}  // namespace ringside::analysis
