// Compares each link with those that carry like messages.
#pragma once

#include "analysis/detect/episodes.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {

using RankPair = std::pair<const Rank*, const Rank*>;
// Under PXN, one NIC sends for several ranks.
inline RankPair pair_of(const Link& link) { return {link.carrier->owner, link.receiver->owner}; }

struct Comparison {
  const Link* link = nullptr;
  double bytes = 0;
  double wire = 0, typical = 0, usual = 0, still_normal = 0;  // nanoseconds for those bytes

  double unread = 0;  // nanoseconds for which like links' receivers leave as many messages unread
  std::size_t messages = 0, like_links = 0;

  double excess() const { return wire - still_normal; }
  bool is_slow() const { return wire > threshold::kSlowLinkRatio * still_normal; }
};

// Those that have enough messages in that period, and a like link.
std::vector<Comparison> compare_links(const Job& job, const PeriodFor& period_for);

// The stretch in which most of its bytes were slow.
Episode densest_slowness(const Comparison& comparison);

}  // namespace ringside::analysis
