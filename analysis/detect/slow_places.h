// Finds the hosts, or the NICs, all of whose links are slow.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/detect/like_links.h"

namespace ringside::analysis {

enum Ends : unsigned { kSending = 1, kReceiving = 2, kBoth = kSending | kReceiving };

struct SlowPlace {
  std::vector<const Rank*> ranks;  // by number
  std::vector<Comparison> links;   // in the order in which they were given
};

std::vector<SlowPlace> slow_places(const Job& job, SlowLink::Scope scope, Ends ends,
                                   const std::vector<Comparison>& comparisons);

}  // namespace ringside::analysis
