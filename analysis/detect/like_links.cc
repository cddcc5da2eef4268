#include "analysis/detect/like_links.h"

#include <bit>
#include <cmath>

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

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

std::map<Likeness, Load> loads_of(const Link& link, Period period) {
  if (!link.receiver->owner->process->is_sampled())
    period.start = std::max(period.start, end_of_first_use(link));
  std::vector<Transfer> transfers = link.transfers;
  std::erase_if(transfers, [&](const Transfer& transfer) {
    return transfer.bytes == 0 || !period.contains(transfer.time);
  });
  if (transfers.size() < threshold::kLeastTransfers) return {};
  std::ranges::nth_element(transfers, transfers.end() - threshold::kLinkHiccups, {},
                           [](const Transfer& transfer) { return transfer.wire * transfer.weight; });
  std::map<Likeness, Load> loads;
  std::map<Likeness, std::vector<double>> paces;
  for (const auto& [bytes, wire, time, weight] :
       std::span(transfers).first(transfers.size() - threshold::kLinkHiccups)) {
    const Likeness likeness{link.sender->communicator->size, link.is_p2p, std::bit_width(bytes)};
    Load& load = loads[likeness];
    load.link = &link;
    load.wire += static_cast<double>(wire) * weight;
    load.weight_squares += static_cast<double>(weight) * weight;
    load.weight += weight;
    load.bytes += static_cast<double>(bytes) * weight;
    paces[likeness].push_back(static_cast<double>(wire) / bytes);
  }
  for (auto& [likeness, load] : loads)
    load.poor_pace = percentile(paces[likeness], threshold::kStillNormalPercentile);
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
  const double poor_link = percentile(paces, threshold::kStillNormalPercentile);
  return {typical, usual, std::max(usual, std::min(poor_link, threshold::kSharedNicRatio * typical)),
          paces.size(), percentile(unread, 50)};
}

// A pair's channels often share their fate, so they are compared with each other only if nothing else is.
Norm norm_for(const Link& link, const std::vector<Load>& loads) {
  const Norm norm = norm_among(loads, [&](const Link& other) { return pair_of(other) != pair_of(link); });
  return norm.links > 0 ? norm : norm_among(loads, [&](const Link& other) { return &other != &link; });
}

}  // namespace

std::vector<Comparison> compare_links(const Job& job, const PeriodFor& period_for) {
  std::map<Likeness, std::vector<Load>> alike;
  for (const Link& link : job.links)
    for (const auto& [likeness, load] : loads_of(link, period_for(*link.receiver->owner)))
      alike[likeness].push_back(load);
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
      sum.usual += load.bytes * norm.usual;
      sum.still_normal += load.bytes * norm.still_normal;
      sum.unread += load.weight * norm.unread;
      sum.messages += load.messages();
      sum.like_links = std::max(sum.like_links, norm.links);
    }
  }
  std::vector<Comparison> comparisons;
  comparisons.reserve(sums.size());
  for (const auto& [link, sum] : sums) comparisons.push_back(sum);
  return comparisons;
}

Episode densest_slowness(const Comparison& comparison) {
  const Link& link = *comparison.link;
  const double normal_pace = comparison.still_normal / comparison.bytes;
  const auto stretch = best_stretch(std::span(link.transfers), [&](const Transfer& transfer) {
    const double bytes = transfer.bytes;
    return transfer.wire > threshold::kSlowLinkRatio * normal_pace * bytes ? bytes : -bytes;
  });
  Episode episode{link.receiver,
                  {stretch.front().time - static_cast<Nanos>(stretch.front().wire), stretch.back().time}};
  for (const Transfer& transfer : stretch)
    episode.cost += (transfer.wire - normal_pace * transfer.bytes) * transfer.weight;
  // Counting goes through all its rank's operations, which is too slow for each link of an all-to-all.
  episode.operations = stretch.size();
  if (episode.may_count())
    episode.operations = std::ranges::count_if(link.receiver->ops, [&](const Op& op) {
      const bool may_use_link = op.shape->is_p2p() ? link.is_p2p && op.shape->function == Name::kRecv &&
                                                         op.shape->peer == link.sender->rank
                                                   : !link.is_p2p;
      return may_use_link && episode.period.contains(op.end());
    });
  return episode;
}

}  // namespace ringside::analysis
