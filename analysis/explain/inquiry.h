// Whom to compare for a finding, and over what time.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

struct Inquiry {
  Inquiry(const Job& of_job, const Finding& of_finding);

  const Job& job;
  const Finding& finding;
  std::vector<const Rank*> suspects;  // and the far end of a link
  std::vector<const Rank*> peers;     // some of them, in a large job
  double lateness;                    // as a share of the finding's period
  bool is_episode;
};

// What one kind of evidence gives.
struct Evidence {
  void note(ProbeKind kind, bool is_recorded) { (is_recorded ? checked : unrecorded).add(kind); }

  std::vector<Reason> reasons;
  ProbeSet checked, unrecorded;
};

void compare_measures(const Inquiry& inquiry, Evidence& evidence);
void compare_pauses(const Inquiry& inquiry, Evidence& evidence);
void compare_endings(const Inquiry& inquiry, Evidence& evidence);
void compare_stacks(const Inquiry& inquiry, Evidence& evidence);
void compare_transports(const Inquiry& inquiry, Evidence& evidence);
void compare_environments(const Inquiry& inquiry, Evidence& evidence);

// A range says where the time goes, and the others why. Of nested ranges, the inner one differs most.
double strength_of_time(Measure measure, double explains, double own, double usual);

}  // namespace ringside::analysis
