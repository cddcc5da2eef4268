#include <bit>
#include <map>

#include "cli/analyze/findings.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLeastTransfers = 8;
// Any host has a hiccup now and then, so a link's slowest few messages do not count against it.
constexpr std::size_t kHiccups = 2;
// A link is slow if it takes kSurelySlow times as long as the typical like link; or kMaybeSlow times as
// long, and that much longer than nine in ten of them too. The links of a tree differ by two in health.
constexpr double kSurelySlow = 3, kMaybeSlow = 1.5;
// Among more links than this, a pair's own channels cannot sway what is typical.
constexpr std::size_t kManyLinks = 1024;

using RankPair = std::pair<const Rank*, const Rank*>;
RankPair pair_of(const Link& link) { return {link.sender->owner, link.receiver->owner}; }

// Links are alike in communicators of one size, for messages of about one size.
using Likeness = std::tuple<int, bool, int>;

struct Load {
  double wire = 0, bytes = 0;
  std::size_t transfers = 0;
  double pace() const { return wire / bytes; }
};

std::map<Likeness, Load> loads_of(const Link& link) {
  std::vector<Transfer> transfers = link.transfers;
  std::erase_if(transfers, [](const Transfer& transfer) { return transfer.bytes == 0; });
  if (transfers.size() < kLeastTransfers) return {};
  std::ranges::nth_element(transfers, transfers.end() - kHiccups, {}, &Transfer::wire);
  std::map<Likeness, Load> loads;
  for (const auto [bytes, wire] : std::span(transfers).first(transfers.size() - kHiccups)) {
    Load& load = loads[{link.sender->communicator->size, link.is_p2p, std::bit_width(bytes)}];
    load = {load.wire + wire, load.bytes + bytes, load.transfers + 1};
  }
  return loads;
}

struct Pace {
  double value;  // nanoseconds for a byte
  const Link* link;
};

struct Comparison {
  const Link* link = nullptr;
  double wire = 0, typical = 0, high = 0, bytes = 0;
  std::size_t like_links = 0;

  bool is_slow() const {
    return wire > kSurelySlow * typical || (wire > kMaybeSlow * typical && wire > kMaybeSlow * high);
  }
};

// A pair's channels often share their fate, so they are compared with each other only if nothing else is.
void compare(const Load& load, const std::vector<Pace>& sorted, Comparison& result) {
  std::vector<Pace> others;
  if (sorted.size() <= kManyLinks) {
    const auto back = std::back_inserter(others);
    std::ranges::copy_if(sorted, back,
                         [&](const Pace& pace) { return pair_of(*pace.link) != pair_of(*result.link); });
    if (others.empty())
      std::ranges::copy_if(sorted, back, [&](const Pace& pace) { return pace.link != result.link; });
  }
  const std::vector<Pace>& like = sorted.size() <= kManyLinks ? others : sorted;
  if (like.empty()) return;
  result.wire += load.wire;
  result.bytes += load.bytes;
  result.typical += load.bytes * like[(like.size() - 1) / 2].value;
  result.high += load.bytes * like[like.size() * 9 / 10].value;
  result.like_links = std::max(result.like_links, like.size());
}

std::vector<Comparison> compare_links(const Job& job) {
  std::vector<std::map<Likeness, Load>> loads;
  std::map<Likeness, std::vector<Pace>> paces;
  for (const Link& link : job.links)
    for (const auto& [likeness, load] : loads.emplace_back(loads_of(link)))
      paces[likeness].push_back({load.pace(), &link});
  for (auto& [likeness, alike] : paces) std::ranges::sort(alike, {}, &Pace::value);
  std::vector<Comparison> comparisons;
  for (std::size_t index = 0; index < loads.size(); ++index) {
    Comparison comparison{&job.links[index]};
    for (const auto& [likeness, load] : loads[index]) compare(load, paces[likeness], comparison);
    if (comparison.like_links > 0) comparisons.push_back(comparison);
  }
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
  // Channels run side by side, so only the worst of each counts.
  std::set<std::pair<const Seat*, bool>> counted;
  std::set<int> channels;
  for (const Comparison& one : slow) {
    if (counted.emplace(one.link->sender, one.link->is_p2p).second) finding.cost_ns += one.wire - one.typical;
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
      words("Its ", count_of(worst.link->transfers.size(), "message"), " spent ", span_text(worst.wire),
            " on the wire with both ends ready, so neither rank was late.")};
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

  std::ranges::stable_sort(comparisons, std::greater(),
                           [](const Comparison& one) { return one.wire - one.typical; });
  std::map<RankPair, std::vector<Comparison>> slow;
  for (const Comparison& comparison : comparisons)
    if (comparison.is_slow()) slow[pair_of(*comparison.link)].push_back(comparison);
  for (const auto& [pair, links] : slow)
    if (Finding finding = describe(links, span_of(*pair.second)); finding.cost_share >= kLeastCost)
      verdict.findings.push_back(std::move(finding));
}

}  // namespace ringside::cli
