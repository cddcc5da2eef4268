// A job's verdict. Hangs, mismatches and crashes come from its records, and all other findings from its
// replay.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

// The worst finding comes first.
Verdict judge(const Job& job);

void find_mismatches(const Job& job, Verdict& verdict);
void find_hang(const Job& job, Verdict& verdict);
// For a job that has no communicator yet.
void find_hang_at_start(const Job& job, Verdict& verdict);
// Also says how the job ended. A crash takes the place of the hang that it has caused.
void find_crash(const Job& job, Verdict& verdict);
void find_slowness(const Job& job, Verdict& verdict);

// Puts its stops in order, and notes whether they have a period, and whether they grow.
void note_times_of_stops(Stall& stall);

NamedRank named(const Rank& rank);
NamedComm named(const Comm& comm);
NamedOp named(const Op& op, const Job& job);

}  // namespace ringside::analysis
