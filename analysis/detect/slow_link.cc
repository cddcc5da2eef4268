#include <bit>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

using RankPair = std::pair<const Rank*, const Rank*>;
// Under PXN, one NIC sends for several ranks.
RankPair pair_of(const Link& link) { return {link.carrier->owner, link.receiver->owner}; }

// Links are alike in communicators of one size, for messages of about one size.
using Likeness = std::tuple<int, bool, int>;

// Paces are nanoseconds for a byte.
struct Load {
  const Link* link = nullptr;
  double wire = 0, bytes = 0;
  double poor_pace = 0;  // nine in ten of its messages are quicker
  double pace() const { return wire / bytes; }
};

std::map<Likeness, Load> loads_of(const Link& link) {
  std::vector<Transfer> transfers = link.transfers;
  std::erase_if(transfers, [](const Transfer& transfer) { return transfer.bytes == 0; });
  if (transfers.size() < threshold::kLeastTransfers) return {};
  std::ranges::nth_element(transfers, transfers.end() - threshold::kLinkHiccups, {}, &Transfer::wire);
  std::map<Likeness, Load> loads;
  std::map<Likeness, std::vector<double>> paces;
  for (const auto [bytes, wire] : std::span(transfers).first(transfers.size() - threshold::kLinkHiccups)) {
    const Likeness likeness{link.sender->communicator->size, link.is_p2p, std::bit_width(bytes)};
    Load& load = loads[likeness];
    load.link = &link;
    load.wire += wire * link.weight;
    load.bytes += bytes * link.weight;
    paces[likeness].push_back(static_cast<double>(wire) / bytes);
  }
  for (auto& [likeness, load] : loads)
    load.poor_pace = percentile(paces[likeness], threshold::kStillNormalPercentile);
  return loads;
}

struct Norm {
  double typical = 0, still_normal = 0;  // paces
  std::size_t links = 0;
};

// What is still normal allows for how messages vary on a link, and for how links differ.
template <typename Counts>
Norm norm_among(const std::vector<Load>& loads, Counts counts) {
  std::vector<double> paces, poor_paces;
  for (const Load& load : loads) {
    if (!counts(*load.link)) continue;
    paces.push_back(load.pace());
    poor_paces.push_back(load.poor_pace);
  }
  if (paces.empty()) return {};
  const double typical = percentile(paces, 50);
  return {typical,
          std::max(percentile(poor_paces, 50), std::min(percentile(paces, threshold::kStillNormalPercentile),
                                                        threshold::kSharedNicRatio * typical)),
          paces.size()};
}

// A pair's channels often share their fate, so they are compared with each other only if nothing else is.
Norm norm_for(const Link& link, const std::vector<Load>& loads) {
  const Norm norm = norm_among(loads, [&](const Link& other) { return pair_of(other) != pair_of(link); });
  return norm.links > 0 ? norm : norm_among(loads, [&](const Link& other) { return &other != &link; });
}

struct Comparison {
  const Link* link = nullptr;
  double bytes = 0;
  double wire = 0, typical = 0, still_normal = 0;  // nanoseconds for those bytes
  std::size_t like_links = 0;

  double excess() const { return wire - still_normal; }
};

std::vector<Comparison> compare_links(const Job& job) {
  std::map<Likeness, std::vector<Load>> alike;
  for (const Link& link : job.links)
    for (const auto& [likeness, load] : loads_of(link)) alike[likeness].push_back(load);
  std::map<const Link*, Comparison> sums;
  for (const auto& [likeness, loads] : alike) {
    const Norm of_all = norm_among(loads, [](const Link&) { return true; });
    for (const Load& load : loads) {
      const Norm norm = loads.size() > threshold::kManyLinks ? of_all : norm_for(*load.link, loads);
      if (norm.links == 0) continue;
      Comparison& sum = sums[load.link];
      sum.link = load.link;
      sum.bytes += load.bytes;
      sum.wire += load.wire;
      sum.typical += load.bytes * norm.typical;
      sum.still_normal += load.bytes * norm.still_normal;
      sum.like_links = std::max(sum.like_links, norm.links);
    }
  }
  std::vector<Comparison> comparisons;
  comparisons.reserve(sums.size());
  for (const auto& [link, sum] : sums) comparisons.push_back(sum);
  return comparisons;
}

// From the end of a rank's first timed operation to that of its last.
double span_of(const Rank& rank) {
  Period span{kForever, 0};
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->is_timed()) span = {std::min(span.start, op.end()), std::max(span.end, op.end())};
  return time_within(rank.process->traced, span);
}

// `slow` has one pair's links, worst first.
Finding finding_for(const std::vector<Comparison>& slow, double span) {
  const Comparison& worst = slow.front();
  const auto [carrier, receiver] = pair_of(*worst.link);
  const Rank* sender = worst.link->sender->owner;
  // Channels run side by side, so only the worst of each counts.
  std::set<std::pair<const CommMember*, bool>> counted;
  std::set<int> channels, suspects{carrier->number};
  double cost = 0;
  for (const Comparison& one : slow) {
    if (counted.emplace(one.link->carrier, one.link->is_p2p).second) cost += one.excess() / one.link->overlap;
    channels.insert(one.link->channel);
    suspects.insert(one.link->sender->owner->number);
  }
  cost = std::min(cost, span);
  return {.rank = named(*sender),
          .comm = named(*worst.link->sender->communicator),
          .suspects = {suspects.begin(), suspects.end()},
          .cost_share = span > 0 ? cost / span : 0,
          .cost_ns = cost,
          .details = SlowLink{
              .receiver = named(*receiver),
              .via = carrier == sender ? std::nullopt : std::optional(named(*carrier)),
              .channels = {channels.begin(), channels.end()},
              .channel = worst.link->channel,
              .gbs = worst.bytes / worst.wire,
              .like_gbs = worst.bytes / std::max(worst.typical, 1.0),
              .like_links = worst.like_links,
              .messages = static_cast<std::size_t>(std::ranges::count_if(
                  worst.link->transfers, [](const Transfer& transfer) { return transfer.bytes > 0; })),
              .wire_ns = worst.wire,
              .from_samples = sender->process->is_sampled()}};
}

}  // namespace

void find_slow_links(const Job& job, Verdict& verdict) {
  std::vector<Comparison> comparisons = compare_links(job);
  const auto on_one_host = [&](const Process& process) {
    return process.identity().host == job.processes[0].identity().host;
  };
  if (comparisons.empty() && (!job.links.empty() || !std::ranges::all_of(job.processes, on_one_host)))
    verdict.add(doubt::TooFewLinks{});

  std::ranges::stable_sort(comparisons, std::greater(), &Comparison::excess);
  std::map<RankPair, std::vector<Comparison>> slow;
  for (const Comparison& comparison : comparisons)
    if (comparison.wire > threshold::kSlowLinkRatio * comparison.still_normal)
      slow[pair_of(*comparison.link)].push_back(comparison);
  for (const auto& [pair, links] : slow)
    if (Finding finding = finding_for(links, span_of(*pair.second));
        finding.cost_share >= threshold::kLeastCost)
      verdict.add(std::move(finding));
}

}  // namespace ringside::analysis
