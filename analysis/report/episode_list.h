// A verdict as a list of times.
#pragma once

#include "analysis/detect/findings.h"

namespace ringside::analysis {

// One time at which a finding or a doubt cost something.
struct ListedEpisode : LostTime {
  const Finding* finding;  // null if nobody is named
};
// In order of time.
std::vector<ListedEpisode> episodes_of(const Verdict& verdict);

}  // namespace ringside::analysis
