#include "analysis/graph/like_links.h"

#include <bit>
#include <cmath>

#include "analysis/graph/best_stretch.h"
#include "common/base/mean.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Fewer messages say little of a link, once its slowest are set aside as hiccups.
constexpr std::size_t kLeastTransfers = 8, kLinkHiccups = 2;
// A link's messages vary, and so do links: what is this common, in percent, is still normal.
constexpr int kStillNormalPercentile = 90;
// In a healthy tree, links that share a NIC take this many times as long as the others.
constexpr double kSharedNicRatio = 2;
// Among more links than this, a pair's own channels cannot sway what is typical.
constexpr std::size_t kManyLinks = 512;

// Links are alike in communicators of one size, for messages of about one size.
using Likeness = std::tuple<int, bool, int>;

// Paces are nanoseconds for a byte.
struct Load {
  const Link* link = nullptr;
  double wire = 0, bytes = 0, weight = 0, weight_squares = 0;
  double poor_pace = 0;  // nine in ten of its messages are quicker
  double pace() const { return wire / bytes; }
  // As many of equal weight would tell as much.
  std::size_t messages() const { return std::lround(weight * weight / weight_squares); }
};

// A first operation also makes the connection, and its messages wait for that.
Nanos end_of_first_use(const Link& link) {
  using enum Name;
  Nanos end = kForever;
  for (const Name function : {kRecv, kAllReduce, kAllGather, kReduceScatter, kBroadcast, kReduce})
    if (const Op* first = link.receiver->find({function, 0, function == kRecv ? link.sender->rank : -1, 0});
        first && (function == kRecv) == link.is_p2p && first->shape->is_timed())
      end = std::min(end, first->end());
  return end == kForever ? -kForever : end;
}

// By the receiver's clock. Samples have no times.
Period part_that_counts(const Observations& seen, const Link& link, Period period) {
  if (!link.are_ends_paired) return kAlways;
  const Nanos offset = seen.timeline_with(*link.receiver).clock_offset;
  return {std::max(period.start + offset, end_of_first_use(link)), period.end + offset};
}

std::map<Likeness, Load> loads_of(const Link& link, Period period) {
  std::vector<Transfer> transfers = link.transfers;
  std::erase_if(transfers, [&](const Transfer& transfer) {
    return transfer.bytes == 0 || !period.contains(transfer.time);
  });
  if (transfers.size() < kLeastTransfers) return {};
  std::ranges::nth_element(transfers, transfers.end() - kLinkHiccups, {},
                           [](const Transfer& transfer) { return transfer.wire * transfer.weight; });
  std::map<Likeness, Load> loads;
  std::map<Likeness, std::vector<double>> paces;
  for (const auto& [bytes, wire, time, weight] :
       std::span(transfers).first(transfers.size() - kLinkHiccups)) {
    const Likeness likeness{link.sender->communicator->size, link.is_p2p, std::bit_width(bytes)};
    Load& load = loads[likeness];
    load.link = &link;
    load.wire += static_cast<double>(wire) * weight;
    load.weight_squares += static_cast<double>(weight) * weight;
    load.weight += weight;
    load.bytes += static_cast<double>(bytes) * weight;
    paces[likeness].push_back(static_cast<double>(wire) / bytes);
  }
  for (auto& [likeness, load] : loads) load.poor_pace = percentile(paces[likeness], kStillNormalPercentile);
  return loads;
}

struct Norm {
  double typical = 0, usual = 0, still_normal = 0;  // paces; `usual` allows only for how messages vary
  std::size_t links = 0;
  double unread = 0;
};

// What is still normal allows for how messages vary on a link, and for how links differ.
template <typename Counts>
Norm norm_among(const std::vector<Load>& loads, Counts counts) {
  std::vector<double> paces, poor_paces, unread;
  for (const Load& load : loads) {
    if (!counts(*load.link)) continue;
    paces.push_back(load.pace());
    poor_paces.push_back(load.poor_pace);
    unread.push_back(load.link->unread);
  }
  if (paces.empty()) return {};
  const double typical = percentile(paces, 50);
  const double usual = percentile(poor_paces, 50);
  const double poor_link = percentile(paces, kStillNormalPercentile);
  return {typical, usual, std::max(usual, std::min(poor_link, kSharedNicRatio * typical)), paces.size(),
          percentile(unread, 50)};
}

// A pair's channels often share their fate, so they are compared with each other only if nothing else is.
Norm norm_for(const Link& link, const std::vector<Load>& loads) {
  const Norm norm = norm_among(loads, [&](const Link& other) { return pair_of(other) != pair_of(link); });
  return norm.links > 0 ? norm : norm_among(loads, [&](const Link& other) { return &other != &link; });
}

}  // namespace

std::vector<Comparison> compare_links(const Observations& seen, Period period) {
  std::map<Likeness, std::vector<Load>> alike;
  for (const Link& link : seen.job->links)
    for (const auto& [likeness, load] : loads_of(link, part_that_counts(seen, link, period)))
      alike[likeness].push_back(load);
  std::map<const Link*, Comparison> sums;
  for (const auto& [likeness, loads] : alike) {
    const Norm of_all = norm_among(loads, [](const Link&) { return true; });
    for (const Load& load : loads) {
      const Norm norm = loads.size() > kManyLinks ? of_all : norm_for(*load.link, loads);
      if (norm.links == 0) continue;
      Comparison& sum = sums[load.link];
      sum.link = load.link;
      sum.bytes += load.bytes;
      sum.wire += load.wire;
      sum.typical += load.bytes * norm.typical;
      sum.usual += load.bytes * norm.usual;
      sum.still_normal += load.bytes * norm.still_normal;
      sum.unread += load.weight * norm.unread;
      sum.poor += load.bytes * load.poor_pace;
      sum.messages += load.messages();
      sum.like_links = std::max(sum.like_links, norm.links);
    }
  }
  std::vector<Comparison> comparisons;
  comparisons.reserve(sums.size());
  for (const auto& [link, sum] : sums) comparisons.push_back(sum);
  return comparisons;
}

void hold_against_typical(std::vector<Comparison>& links, double ratio, double least_loss_ns) {
  for (Comparison& one : links) {
    // Where the ends' waits are not of the same messages, a late sender lengthens them.
    if (!one.link->are_ends_paired || one.messages < kManyMessages || one.wire > ratio * one.still_normal ||
        one.poor <= ratio * one.still_normal || (one.wire - one.typical) / one.link->overlap < least_loss_ns)
      continue;
    one.still_normal *= one.typical / std::exchange(one.usual, one.typical);
  }
}

SlowSpell slowest_spell(const Observations& seen, const Comparison& comparison, double ratio) {
  const Link& link = *comparison.link;
  const double normal_pace = comparison.still_normal / comparison.bytes;
  // A message of a few bytes is always slow for its size.
  const double small = mean_of(transformed(link.transfers, &Transfer::bytes)) / 16;
  const auto stretch = best_stretch(std::span(link.transfers), [&](const Transfer& transfer) {
    const double bytes = transfer.bytes;
    return (transfer.wire > ratio * normal_pace * bytes ? bytes : -bytes) - small;
  });
  const Nanos offset = seen.timeline_with(*link.receiver).clock_offset;
  SlowSpell spell{{stretch.front().time - static_cast<Nanos>(stretch.front().wire) - offset,
                   stretch.back().time - offset},
                  0};
  for (const Transfer& transfer : stretch)
    spell.excess += (transfer.wire - normal_pace * transfer.bytes) * transfer.weight;
  return spell;
}

double share_slow_outside(const Observations& seen, const Comparison& comparison, Period period) {
  const Link& link = *comparison.link;
  const Period own = part_that_counts(seen, link, period);
  // Halfway from what is normal to what it takes in that period.
  const double slow_pace = (comparison.still_normal + comparison.wire) / 2 / comparison.bytes;
  double bytes = 0, slow_bytes = 0;
  for (const Transfer& transfer : link.transfers) {
    if (own.contains(transfer.time)) continue;
    const double weighted = static_cast<double>(transfer.weight) * transfer.bytes;
    bytes += weighted;
    if (transfer.wire > slow_pace * transfer.bytes) slow_bytes += weighted;
  }
  return slow_bytes / std::max(bytes, 1.0);
}

bool may_wait_unseen_for(const Observations& seen, const Comparison& comparison, Index node, double work_ns) {
  const Link& link = *comparison.link;
  const auto is_there = [&](const CommMember* member) {
    return seen.timeline_with(*member).node == node && seen.timeline_with(*member).ends_may_lag;
  };
  // The same two ranks can be linked in several communicators.
  return !link.are_ends_paired && comparison.excess() / link.overlap >= work_ns / 4 &&
         !is_there(link.sender) && std::ranges::any_of(link.sender->communicator->members, is_there);
}

// A healthy hop takes a like link's time, and twice the time for which its message lies unread, as the proxy
// must then notice what the GPU made of it. A slow link hides that time, though never most of its excess.
double time_to_save(const Observations& seen, const Comparison& comparison, Period period) {
  const Link& link = *comparison.link;
  const double hop_pace = (comparison.typical + 2 * comparison.unread) / comparison.bytes;
  period = part_that_counts(seen, link, period);
  double total = 0;
  for (const Transfer& transfer : link.transfers)
    if (period.contains(transfer.time))
      total += transfer.weight * std::max(transfer.wire - hop_pace * transfer.bytes, 0.0);
  return std::max(link.are_ends_paired ? total : comparison.excess(), comparison.excess() / 3) / link.overlap;
}

}  // namespace ringside::analysis
