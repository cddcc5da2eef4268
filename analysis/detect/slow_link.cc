#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/like_links.h"

namespace ringside::analysis {
namespace {

// From the end of a rank's first timed operation to that of its last.
Period span_of(const Rank& rank) {
  Period span{kForever, 0};
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->is_timed()) span = {std::min(span.start, op.end()), std::max(span.end, op.end())};
  return span;
}

// `slow` has the links of one cause, worst first.
Finding finding_for(const std::vector<Comparison>& slow) {
  const Comparison& worst = slow.front();
  const auto [carrier, receiver] = pair_of(*worst.link);
  const Rank* sender = worst.link->sender->owner;
  const Period period = span_of(*receiver);
  const double span = time_within(receiver->process->traced, period);
  // Channels and pairs run side by side, so only the worst of each counts.
  std::set<std::pair<const Comm*, bool>> counted;
  std::set<RankPair> pairs;
  std::set<int> channels, suspects{carrier->number};
  double cost = 0;
  for (const Comparison& one : slow) {
    if (counted.emplace(one.link->sender->communicator, one.link->is_p2p).second)
      cost += one.excess() / one.link->overlap;
    pairs.insert(pair_of(*one.link));
    channels.insert(one.link->channel);
    suspects.insert(one.link->sender->owner->number);
  }
  cost = std::min(cost, span);
  return {.rank = named(*sender),
          .comm = named(*worst.link->sender->communicator),
          .suspects = {suspects.begin(), suspects.end()},
          .cost_share = span > 0 ? cost / span : 0,
          .cost_ns = cost,
          .period = period,
          .details = SlowLink{
              .scope = SlowLink::Scope::kLink,
              .pairs = pairs.size(),
              .sender = named(*sender),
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

// On a busy host, messages and links vary so much that the slowest link is no fault unless it costs more.
bool costs_enough(const Finding& finding, const Comparison& worst) {
  const bool is_noisy = worst.usual > threshold::kNoisyLinkRatio * worst.typical;
  return finding.cost_share >= (is_noisy ? threshold::kLeastNoisyLinkCost : threshold::kLeastCost);
}

enum Ends : unsigned { kSending = 1, kReceiving = 2, kBoth = kSending | kReceiving };

// Finds the hosts, or the NICs, all of whose links are slow.
class SlowPlaces {
 public:
  SlowPlaces(SlowLink::Scope scope, Ends ends, const std::vector<Comparison>& comparisons)
      : scope_(scope), ends_(ends) {
    for (const Comparison& comparison : comparisons) {
      const auto [from, to] = places_of(*comparison.link);
      if (ends & kSending) links_[from].push_back(comparison);
      if (ends & kReceiving) links_[to].push_back(comparison);
    }
    std::erase_if(links_, [this](const auto& entry) { return !are_all_slow(entry.second); });
  }

  // Adds their findings, and takes their links out of `comparisons`.
  void report(const Job& job, std::vector<Comparison>& comparisons, Verdict& verdict) const {
    std::set<const Link*> reported;
    for (auto [place, links] : links_) {
      if (!has_link_of_its_own(links)) continue;
      for (Comparison& link : links) link.still_normal = norm_of(link);
      Finding finding = finding_for(links);
      if (!costs_enough(finding, links.front())) continue;
      name(place, job, finding);
      verdict.add(std::move(finding));
      for (const Comparison& link : links) reported.insert(link.link);
    }
    std::erase_if(comparisons, [&](const Comparison& one) { return reported.contains(one.link); });
  }

 private:
  using Place = std::pair<std::string, int>;  // a host, and for a NIC its rank

  Place place_of(const Rank& rank) const {
    return {rank.process->identity().host, scope_ == SlowLink::Scope::kNic ? rank.number : -1};
  }
  std::pair<Place, Place> places_of(const Link& link) const {
    return {place_of(*link.carrier->owner), place_of(*link.receiver->owner)};
  }

  // Links that share a NIC in a tree are slow in one direction only, so both together need no allowance.
  double norm_of(const Comparison& link) const { return ends_ == kBoth ? link.usual : link.still_normal; }

  bool are_all_slow(const std::vector<Comparison>& links) const {
    std::set<std::pair<Place, Place>> ways;
    for (const Comparison& link : links) {
      if (link.wire <= threshold::kSlowLinkRatio * norm_of(link)) return false;
      ways.insert(places_of(*link.link));
    }
    return ways.size() > 1;
  }

  // A sound host between two slow ones has only slow links too.
  bool has_link_of_its_own(const std::vector<Comparison>& links) const {
    return ends_ != kBoth || std::ranges::any_of(links, [this](const Comparison& link) {
             const auto [from, to] = places_of(*link.link);
             return !links_.contains(from) || !links_.contains(to);
           });
  }

  void name(const Place& place, const Job& job, Finding& finding) const {
    std::map<int, const Rank*> ranks;
    for (const Rank& rank : job.ranks)
      if (place_of(rank) == place) ranks[rank.number] = &rank;
    finding.rank = named(*ranks.begin()->second);
    finding.suspects.clear();
    for (const auto& [number, rank] : ranks) finding.suspects.push_back(number);
    std::get<SlowLink>(finding.details).scope = scope_;
  }

  SlowLink::Scope scope_;
  Ends ends_;
  std::map<Place, std::vector<Comparison>> links_;
};

}  // namespace

void find_slow_links(const Job& job, Verdict& verdict) {
  std::vector<Comparison> comparisons = compare_links(job);
  const auto on_one_host = [&](const Process& process) {
    return process.identity().host == job.processes[0].identity().host;
  };
  if (comparisons.empty() && (!job.links.empty() || !std::ranges::all_of(job.processes, on_one_host)))
    verdict.add(doubt::TooFewLinks{});

  std::ranges::stable_sort(comparisons, std::greater(), &Comparison::excess);
  const auto may_be_slow = [](const Comparison& one) {
    return one.wire > threshold::kSlowLinkRatio * one.usual;
  };
  if (std::ranges::none_of(comparisons, may_be_slow)) return;
  for (const SlowLink::Scope scope : {SlowLink::Scope::kHost, SlowLink::Scope::kNic})
    for (const Ends ends : {kBoth, kSending, kReceiving})
      SlowPlaces(scope, ends, comparisons).report(job, comparisons, verdict);
  std::map<RankPair, std::vector<Comparison>> slow;
  for (const Comparison& comparison : comparisons)
    if (comparison.is_slow()) slow[pair_of(*comparison.link)].push_back(comparison);
  for (const auto& [pair, links] : slow) {
    Finding finding = finding_for(links);
    if (costs_enough(finding, links.front())) verdict.add(std::move(finding));
  }
}

}  // namespace ringside::analysis
