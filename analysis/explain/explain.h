// Gives findings their reasons. docs/reasons.md has the rules.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

// It can narrow a finding down, or change its kind.
void explain(const Job& job, Verdict& verdict);
Verdict explained_verdict(const Job& job);
// Anew, as after more readings have come.
void explain(const Job& job, Finding& finding);

void add_reason(Reason reason, Finding& finding);
// It needs the finding's reasons.
void name_hardware(const Job& job, Finding& finding);

}  // namespace ringside::analysis
