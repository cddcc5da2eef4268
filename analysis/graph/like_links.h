// Compares each link with those that carry like messages.
#pragma once

#include "analysis/observe/observations.h"

namespace ringside::analysis {

using RankPair = std::pair<const Rank*, const Rank*>;
// Under PXN, one NIC sends for several ranks.
inline RankPair pair_of(const Link& link) { return {link.carrier->owner, link.receiver->owner}; }

// Of fewer, a few hiccups can make a link look slow.
constexpr std::size_t kManyMessages = 100;

struct Comparison {
  const Link* link = nullptr;
  double bytes = 0;
  // Nanoseconds for those bytes. `usual` allows for how a link's messages vary, and the last also for how
  // links do.
  double wire = 0, typical = 0, usual = 0, still_normal = 0;
  double poor = 0;    // nanoseconds at the pace that nine in ten of its own messages beat
  double unread = 0;  // nanoseconds for which like links' receivers leave as many messages unread
  std::size_t messages = 0, like_links = 0;

  double excess() const { return wire - still_normal; }
};

// Those that have enough messages in that period of the common clock, and a like link.
std::vector<Comparison> compare_links(const Observations& seen, Period period);

// A link that is slow only now and then hides in the allowance for how messages vary. It gets none if its
// poor messages are `ratio` times as slow as is still normal, and it loses that much time against a typical
// link.
void hold_against_typical(std::vector<Comparison>& links, double ratio, double least_loss_ns);

// The stretch in which most of its bytes took that many times as long as is still normal.
struct SlowSpell {
  Period period;  // by the common clock
  double excess;
};
SlowSpell slowest_spell(const Observations& seen, const Comparison& comparison, double ratio);
// Of the bytes that the link carries at other times.
double share_slow_outside(const Observations& seen, const Comparison& comparison, Period period);

// Whether a node may seem to have that much more work, only because its proxies are done while its GPUs still
// wait for that link. Where messages are paired, the clocks show that.
bool may_wait_unseen_for(const Observations& seen, const Comparison& comparison, Index node, double work_ns);

// The time that it would save in that period if it were as quick as its like.
double time_to_save(const Observations& seen, const Comparison& comparison, Period period);

}  // namespace ringside::analysis
