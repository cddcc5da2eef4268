// The operations that have stopped moving.
#pragma once

#include "cli/job/job.h"

namespace ringside::cli {

struct Stall {
  Party party;
  double quiet;   // nanoseconds with no progress
  bool on_gpu;    // its own GPU has begun it, or may have
  bool reported;  // by the watchdog or an abort
};

// A seat's oldest open collective, and its oldest open send or receive for each peer. Oldest first.
std::vector<Stall> stalls_of(const Seat& seat);

bool is_work_of(const OpenWork& work, const Op& op);

}  // namespace ringside::cli
