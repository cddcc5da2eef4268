// Finds the switches that slow links have in common.
#pragma once

#include "analysis/graph/like_links.h"

namespace ringside::analysis {

struct SharedSwitch {
  std::string name;
  std::vector<Comparison> links;  // the slow ones, in the order given
  std::set<const Rank*> ranks;    // their ends that are below it
};

// Those of which nearly all links, or all uplinks, take `ratio` times as long as is still normal, and for
// which no one host accounts. The one with the most comes first. They may overlap.
std::vector<SharedSwitch> switches_of_slow_links(std::vector<Comparison> links, double ratio);

// A switch can carry most of a small job's links, and then the typical link is a slow one.
void hold_against_quick_links(std::vector<Comparison>& links, double ratio);

}  // namespace ringside::analysis
