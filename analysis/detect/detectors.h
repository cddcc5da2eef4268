// Each detector adds what it finds to a verdict, and may use what those before it found.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/detect/stragglers.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

// What several detectors need of a job.
struct Timing {
  explicit Timing(const Job& job) : lateness(lateness_in(job)), stragglers(find_stragglers(job, lateness)) {}

  JobLateness lateness;
  Stragglers stragglers;
};

void find_mismatches(const Job& job, Verdict& verdict);
void find_hang(const Job& job, Verdict& verdict);
void find_slow_links(const Job& job, const Timing& timing, Verdict& verdict);
void find_imbalance(const Job& job, const Timing& timing, Verdict& verdict);
void find_stalls(const Job& job, const Timing& timing, Verdict& verdict);
void find_late_ranks(const Job& job, const Timing& timing, Verdict& verdict);
// Where no two hosts both show an arrival, as in a single tree of two.
void find_late_caller(const Job& job, const Timing& timing, Verdict& verdict);
void find_starved_rank(const Job& job, const Timing& timing, Verdict& verdict);
void find_moving_straggler(const Job& job, const Timing& timing, Verdict& verdict);
// For what those could not tell.
void doubt_slowdown(const Job& job, const Timing& timing, Verdict& verdict);
void doubt_lateness(const Job& job, const Timing& timing, Verdict& verdict);
void doubt_receivers_of_slower_links(const Job& job, Verdict& verdict);

// All of them. The worst finding comes first.
Verdict judge(const Job& job);

NamedRank named(const Rank& rank);
NamedComm named(const Comm& comm);
NamedOp named(const Op& op, const Job& job);

}  // namespace ringside::analysis
