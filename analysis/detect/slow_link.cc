// Links that take longer than their like, and the switch, host or NIC that several of them share.
#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/graph/like_links.h"
#include "analysis/graph/switches.h"

namespace ringside::analysis {
namespace {

using Links = std::vector<Comparison>;  // the worst first
enum Ends : unsigned { kSending = 1, kReceiving = 2, kBoth = kSending | kReceiving };
using Place = std::pair<std::string, int>;  // a host, and for a NIC its rank

double slowness_of(const Comparison& link) { return link.wire / std::max(link.typical, 1.0); }
bool is_slow(const Comparison& link) { return link.wire > threshold::kSlowLinkRatio * link.still_normal; }

// The share of the time from which a link's excess is more than noise, though computing may hide much of it.
double least_excess_of(const Comparison& link) {
  constexpr double kWhereLinksVary = 1.75;
  const double evidence = std::min(static_cast<double>(link.messages) / kManyMessages, 1.0);
  if (link.wire * evidence >= threshold::kSchedulerSlowdown * link.still_normal) return 0;
  const bool links_vary = link.usual > threshold::kSlowLinkRatio * link.typical;
  return threshold::kLeastCostAmidNoise * (links_vary ? kWhereLinksVary : 1);
}

Place place_of(const Rank& rank, SlowLink::Scope scope) {
  return {rank.host(), scope == SlowLink::Scope::kNic ? rank.number : -1};
}

// The places whose links are all slow, in that direction.
std::map<Place, Links> slow_places(SlowLink::Scope scope, Ends ends, const Links& all) {
  const auto way_of = [scope](const Comparison& one) {
    return std::pair(place_of(*one.link->carrier->owner, scope), place_of(*one.link->receiver->owner, scope));
  };
  std::map<Place, Links> places;
  for (Comparison link : all) {
    // Links that share a NIC in a tree are slow in one direction only, so both together need no allowance.
    if (ends == kBoth) link.still_normal = link.usual;
    if (ends & kSending) places[way_of(link).first].push_back(link);
    if (ends & kReceiving) places[way_of(link).second].push_back(link);
  }
  std::erase_if(places, [&](const auto& entry) {
    const double worst = slowness_of(std::ranges::max(entry.second, {}, slowness_of));
    std::set<std::pair<Place, Place>> ways;
    for (const Comparison& link : entry.second)
      if (slowness_of(link) >= threshold::kDraggedPart * worst) ways.insert(way_of(link));
    return ways.size() < 2 || !std::ranges::all_of(entry.second, is_slow);
  });
  // A sound host between two slow ones has only slow links too.
  std::map<Place, Links> at_fault = places;
  std::erase_if(at_fault, [&](const auto& entry) {
    return ends == kBoth && std::ranges::all_of(entry.second, [&](const Comparison& link) {
             return places.contains(way_of(link).first) && places.contains(way_of(link).second);
           });
  });
  return at_fault;
}

SlowLink details_of(const Links& slow, SlowLink::Scope scope) {
  const Comparison& worst = slow.front();
  const auto [carrier, receiver] = pair_of(*worst.link);
  const Rank* sender = worst.link->sender->owner;
  std::set<RankPair> pairs;
  std::set<int> channels;
  for (const Comparison& one : slow) {
    pairs.insert(pair_of(*one.link));
    channels.insert(one.link->channel);
  }
  return {.scope = scope,
          .pairs = pairs.size(),
          .sender = named(*sender),
          .receiver = named(*receiver),
          .via = carrier == sender ? std::nullopt : std::optional(named(*carrier)),
          .channels = {channels.begin(), channels.end()},
          .channel = worst.link->channel,
          .gbs = worst.bytes / worst.wire,
          .like_gbs = worst.bytes / std::max(worst.typical, 1.0),
          .like_links = worst.like_links,
          .messages = worst.messages,
          .wire_ns = worst.wire,
          .are_ends_paired = worst.link->are_ends_paired};
}

class SlowLinkFinder {
 public:
  SlowLinkFinder(const Graph& graph, const Excess& excess, Candidates& candidates)
      : graph_(graph), seen_(graph.seen), excess_(excess), candidates_(candidates) {
    for (const Candidate& starved : candidates.all)
      if (const auto* late = starved.finding.as<LateRank>(); late && late->part == LateRank::Part::kStarved)
        starved_rank_ = starved.finding.rank.number;
  }

  void add_all(Links links, Period period) {
    std::erase_if(links, [this](const Comparison& one) {
      const auto [from, to] = pair_of(*one.link);
      return taken_.contains({from, to}) || from->number == starved_rank_ || to->number == starved_rank_;
    });
    std::ranges::stable_sort(links, std::greater(), &Comparison::excess);
    add_switches(links, period);
    const auto may_be_slow = [](const Comparison& one) {
      return one.wire > threshold::kSlowLinkRatio * one.usual;
    };
    if (std::ranges::none_of(links, may_be_slow)) return;
    for (const SlowLink::Scope scope : {SlowLink::Scope::kHost, SlowLink::Scope::kNic}) {
      for (const Ends ends : {kBoth, kSending, kReceiving}) {
        for (const auto& [place, own] : slow_places(scope, ends, links)) {
          std::vector<Index> there;
          for (const Rank& rank : seen_.job->ranks)
            if (place_of(rank, scope) == place) there.push_back(seen_.timeline_of(rank));
          add(own, scope, there, period);
        }
        std::erase_if(links, [this](const Comparison& one) { return taken_.contains(pair_of(*one.link)); });
      }
    }
    std::map<RankPair, Links> by_pair;
    for (const Comparison& link : links)
      if (is_slow(link)) by_pair[pair_of(*link.link)].push_back(link);
    for (const Comparison& worst : links) {
      const RankPair pair = pair_of(*worst.link);
      const Links own = std::exchange(by_pair[pair], {});
      if (own.empty()) continue;
      std::set<Index> ends{seen_.timeline_of(*pair.first), seen_.timeline_of(*pair.second)};
      for (const Comparison& one : own) ends.insert(seen_.timeline_of(*one.link->sender->owner));
      add(own, SlowLink::Scope::kLink, {ends.begin(), ends.end()}, period);
    }
  }

  // A link that is slow for a while is compared with its like in that time. Each such time takes a pass over
  // all.
  void add_episodes(const Links& links) {
    constexpr std::size_t kMostEpisodes = 4;
    std::vector<SlowSpell> spells;
    for (const Comparison& link : links)
      if (!taken_.contains(pair_of(*link.link)))
        spells.push_back(slowest_spell(seen_, link, threshold::kSlowLinkRatio));
    std::ranges::sort(spells, std::greater(), &SlowSpell::excess);
    std::vector<Period> judged;
    for (const auto& [period, excess] : spells) {
      const auto length = static_cast<double>(period.length());
      if (judged.size() == kMostEpisodes ||
          !is_episode(graph_.steps_in(period).size(), graph_.steps.size()) ||
          excess < threshold::kLeastCost * length || time_within(united(judged), period) > length / 2)
        continue;
      add_all(compare_links(seen_, period), period);
      judged.push_back(period);
    }
  }

 private:
  // Takes their links away.
  void add_switches(Links& links, Period period) {
    const std::vector<SharedSwitch> switches = switches_of_slow_links(links, threshold::kSlowLinkRatio);
    if (!switches.empty()) hold_against_quick_links(links, threshold::kSlowLinkRatio);
    for (const SharedSwitch& shared : switches) {
      const auto is_taken = [this](const Comparison& one) { return taken_.contains(pair_of(*one.link)); };
      if (std::ranges::any_of(shared.links, is_taken)) continue;
      const auto below =
          transformed(shared.ranks, [this](const Rank* rank) { return seen_.timeline_of(*rank); });
      add(shared.links, SlowLink::Scope::kSwitch, below, period, shared.name);
      std::erase_if(links, is_taken);
    }
  }

  // Where the two ends' waits are of different messages, a late sender lengthens both.
  bool may_be_late_sender(const Comparison& link) const {
    if (link.link->are_ends_paired) return false;
    const auto lateness = excess_.of_ranks.lateness_of(seen_.timeline_of(*link.link->sender->owner));
    return lateness && lateness->is_beyond_chance && lateness->total > link.excess() / link.link->overlap;
  }

  void add(const Links& slow, SlowLink::Scope scope, const std::vector<Index>& suspects, Period period,
           const std::string& shared_switch = "") {
    const Comparison& worst = slow.front();
    if (may_be_late_sender(worst) ||
        slowness_of(worst) < threshold::kDraggedPart * slowest_[worst.link->sender->communicator])
      return;
    if (const SlowSpell spell = slowest_spell(seen_, worst, threshold::kSlowLinkRatio);
        spell.excess >= threshold::kEpisodePart * worst.excess() &&
        is_episode(graph_.steps_in(spell.period).size(), graph_.steps.size()))
      period = spell.period;
    const Stretch stretch = graph_.steps_in(period);
    if (stretch.size() == 0) return;
    const std::array ends{seen_.timeline_of(*worst.link->sender->owner),
                          seen_.timeline_of(*worst.link->receiver->owner)};
    Candidate candidate = candidate_in(graph_, stretch, ends, {.is_plain = true});
    // A fault may come and go before it stays.
    if (share_slow_outside(seen_, worst, period) > 1 - threshold::kEpisodePart)
      candidate.steps_without.clear();
    // Channels and pairs run side by side, so only the worst in each communicator counts.
    std::set<std::pair<const Comm*, bool>> counted;
    double excess = 0;
    for (const Comparison& one : slow) {
      if (!counted.emplace(one.link->sender->communicator, one.link->is_p2p).second) continue;
      excess += one.excess() / one.link->overlap;
      mend_transfers(graph_, kernels_over(graph_, *one.link, stretch),
                     {time_to_save(seen_, one, period), one.wire / one.link->overlap}, candidate.mend);
    }
    const double lasting = graph_.time_in(candidate.steps);
    if (excess < std::max(candidate.least_cost_ns, least_excess_of(worst) * lasting)) return;
    candidate.is_certain = worst.wire >= threshold::kSchedulerSlowdown * worst.typical;
    if (candidate.is_certain) candidate.least_cost_ns = threshold::kLeastCost * lasting;
    for (const Comparison& one : slow) taken_.insert(pair_of(*one.link));
    double& slowest = slowest_[worst.link->sender->communicator];
    slowest = std::max(slowest, slowness_of(worst));
    SlowLink link = details_of(slow, scope);
    link.shared_switch = shared_switch;
    blame(seen_, suspects, candidate.finding);
    if (scope == SlowLink::Scope::kLink) candidate.finding.rank = link.sender;
    if (scope == SlowLink::Scope::kSwitch) candidate.finding.rank = {};
    candidate.finding.comm = named(*worst.link->sender->communicator);
    candidate.finding.details = link;
    candidates_.all.push_back(std::move(candidate));
  }

  const Graph& graph_;
  const Observations& seen_;
  const Excess& excess_;
  Candidates& candidates_;
  std::set<RankPair> taken_;
  std::map<const Comm*, double> slowest_;  // of those
  int starved_rank_ = -2;                  // its links are slow for that reason
};

}  // namespace

void add_slow_links(const Graph& graph, const Excess& excess, Candidates& candidates) {
  SlowLinkFinder finder(graph, excess, candidates);
  finder.add_all(excess.of_links, graph.period());
  finder.add_episodes(excess.of_links);
}

}  // namespace ringside::analysis
