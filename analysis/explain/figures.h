// Sums up a probe's readings over a period, by their names.
#pragma once

#include "analysis/detect/reasons.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

// A rank's process; or all of a host's, as any one of them may have the host's readings.
using Holder = std::vector<const Process*>;
using Figures = std::map<std::string, Figure>;

bool is_recorded(const Holder& holder, ProbeKind kind, Period period);
// A sum is taken to be spread evenly over its reading's time.
Figures shares_of_time(const Process& process, Measure measure, Period period);
Figures counts_of(const Holder& holder, Measure measure, Period period);
// The median of those in the period, or else the last before it.
Figures levels_of(const Holder& holder, Measure measure, Period period);

}  // namespace ringside::analysis
