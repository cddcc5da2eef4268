// Joins what the digests show of a job's whole life to the verdict on its summaries, which may be of only a
// part. Digests give an episode's times and cost. Summaries give its details and reasons, and the culprit
// where digests cannot.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/pace/episodes.h"

namespace ringside::analysis {

// Fetches the summaries of that period from the hosts of those processes. It gives no job if that would take
// too long.
using CloserLook = std::function<std::deque<Job>(Period, const std::vector<const Process*>&)>;

// `look` may be null.
void add_episodes(const Job& job, Period asked, std::vector<Episode> episodes, const CloserLook& look,
                  Verdict& verdict);

}  // namespace ringside::analysis
