#include <bit>
#include <map>

#include "cli/analyze/findings.h"
#include "cli/phrases.h"
#include "common/base/percentile.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLeastTransfers = 8;
// Any host has a hiccup now and then, so a link's slowest few messages do not count against it.
constexpr std::size_t kHiccups = 2;
// A link is slow if it takes this many times as long as is still normal for its like.
constexpr double kSlow = 1.5;
// In a healthy tree, links that share a NIC take this many times as long as the others.
constexpr double kSharing = 2;
// Among more links than this, a pair's own channels cannot sway what is typical.
constexpr std::size_t kManyLinks = 512;

using RankPair = std::pair<const Rank*, const Rank*>;
RankPair pair_of(const Link& link) { return {link.sender->owner, link.receiver->owner}; }

// Links are alike in communicators of one size, for messages of about one size.
using Likeness = std::tuple<int, bool, int>;

// Paces are nanoseconds for a byte.
struct Load {
  const Link* link;
  double wire = 0, bytes = 0;
  double poor_pace = 0;  // nine in ten of its messages are quicker
  double pace() const { return wire / bytes; }
};

std::map<Likeness, Load> loads_of(const Link& link) {
  std::vector<Transfer> transfers = link.transfers;
  std::erase_if(transfers, [](const Transfer& transfer) { return transfer.bytes == 0; });
  if (transfers.size() < kLeastTransfers) return {};
  std::ranges::nth_element(transfers, transfers.end() - kHiccups, {}, &Transfer::wire);
  std::map<Likeness, Load> loads;
  std::map<Likeness, std::vector<double>> paces;
  for (const auto [bytes, wire] : std::span(transfers).first(transfers.size() - kHiccups)) {
    const Likeness likeness{link.sender->communicator->size, link.is_p2p, std::bit_width(bytes)};
    Load& load = loads[likeness];
    load = {&link, load.wire + wire * link.weight, load.bytes + bytes * link.weight};
    paces[likeness].push_back(static_cast<double>(wire) / bytes);
  }
  for (auto& [likeness, load] : loads) load.poor_pace = percentile(paces[likeness], 90);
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
  return {typical, std::max(percentile(poor_paces, 50), std::min(percentile(paces, 90), kSharing * typical)),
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
      const Norm norm = loads.size() > kManyLinks ? of_all : norm_for(*load.link, loads);
      if (norm.links == 0) continue;
      Comparison& sum = sums[load.link];
      sum = {load.link,
             sum.bytes + load.bytes,
             sum.wire + load.wire,
             sum.typical + load.bytes * norm.typical,
             sum.still_normal + load.bytes * norm.still_normal,
             std::max(sum.like_links, norm.links)};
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
  for (const Seat* seat : rank.seats)
    for (const Op& op : seat->ops)
      if (op.shape->is_timed()) span = {std::min(span.start, op.end()), std::max(span.end, op.end())};
  return time_within(rank.process->traced, span);
}

// `slow` has one pair's links, worst first.
Finding describe(const std::vector<Comparison>& slow, double span) {
  const Comparison& worst = slow.front();
  const auto [sender, receiver] = pair_of(*worst.link);
  Finding finding = blame(Finding::kSlowLink, *sender, worst.link->sender->communicator);
  finding.receiver = receiver;
  // Channels run side by side, so only the worst of each counts.
  std::set<std::pair<const Seat*, bool>> counted;
  std::set<int> channels;
  for (const Comparison& one : slow) {
    if (counted.emplace(one.link->sender, one.link->is_p2p).second)
      finding.cost_ns += one.excess() / one.link->overlap;
    channels.insert(one.link->channel);
  }
  finding.cost_ns = std::min(finding.cost_ns, span);
  finding.cost_share = span > 0 ? finding.cost_ns / span : 0;
  const double rate = worst.bytes / worst.wire, like_rate = worst.bytes / std::max(worst.typical, 1.0);
  const std::vector<int> channel_list(channels.begin(), channels.end());
  finding.summary = words("the link from ", rank_text(*sender), " to ", rank_text(*receiver), " is ",
                          number_text(like_rate / rate), " times slower than its like on ",
                          list_of("channel", channel_list), ", which costs up to ",
                          percent_text(finding.cost_share), " of the run");
  finding.evidence = {
      words("Channel ", worst.link->channel, " of ", finding.comm->title(), " moves ", number_text(rate),
            " GB/s, against ", number_text(like_rate), " GB/s on ", count_of(worst.like_links, "like link"),
            "."),
      worst.link->least_delay
          ? words("Its ", count_of(worst.link->transfers.size(), "message"), " spent ", span_text(worst.wire),
                  " on the wire with both ends ready, so neither rank was late.")
          : words("In ", count_of(worst.link->transfers.size(), "sampled message"),
                  " both ends wait long on the wire, so neither rank was late.")};
  finding.next =
      "both NICs' link speed and error counters, their cables and switch ports, and what else uses that "
      "path.";
  finding.facts = {{"peer", receiver->number},
                   {"peer_host", receiver->process->identity().host},
                   {"channel", worst.link->channel},
                   {"channels", channel_list},
                   {"gbs", rate},
                   {"like_gbs", like_rate}};
  return finding;
}

}  // namespace

void find_slow_links(const Job& job, Verdict& verdict) {
  std::vector<Comparison> comparisons = compare_links(job);
  const auto on_one_host = [&](const Process& process) {
    return process.identity().host == job.processes[0].identity().host;
  };
  if (comparisons.empty() && (!job.links.empty() || !std::ranges::all_of(job.processes, on_one_host)))
    verdict.cannot_tell.emplace_back(
        "whether a link is slow, because too few network steps have both ends traced and a like link to "
        "compare with.");

  std::ranges::stable_sort(comparisons, std::greater(), &Comparison::excess);
  std::map<RankPair, std::vector<Comparison>> slow;
  for (const Comparison& comparison : comparisons)
    if (comparison.wire > kSlow * comparison.still_normal)
      slow[pair_of(*comparison.link)].push_back(comparison);
  for (const auto& [pair, links] : slow)
    if (Finding finding = describe(links, span_of(*pair.second)); finding.cost_share >= kLeastCost)
      verdict.findings.push_back(std::move(finding));
}

}  // namespace ringside::cli
