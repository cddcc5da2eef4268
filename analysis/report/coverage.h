// Which ranks and time a verdict is about, and what it could not have seen.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

struct Coverage {
  std::vector<int> ranks;  // in order
  Period period{};
  std::vector<Period> unrecorded{};  // in it, by any of those ranks; united
};

// Of the time that was asked about.
std::vector<Period> time_summarized_by_all(const Job& job);

// Gives the verdict a doubt for the time that was asked about, and has no records.
Coverage coverage_of(const Job& job, Period asked, Verdict& verdict);

// Whether a finding of that kind would have shown, on any rank and at any time.
bool would_have_shown(std::string_view kind, const Verdict& verdict);
// Whether most of those ranks were seen well enough to show that they no longer have it.
bool would_have_shown_on(const std::vector<int>& ranks, std::string_view kind, const Coverage& coverage,
                         const Verdict& verdict);

}  // namespace ringside::analysis
