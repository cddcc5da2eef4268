#include "analysis/detect/slow_places.h"

#include <algorithm>

namespace ringside::analysis {
namespace {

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

  std::vector<SlowPlace> in(const Job& job) const {
    std::vector<SlowPlace> places;
    for (const auto& [place, links] : links_) {
      if (!has_link_of_its_own(links)) continue;
      SlowPlace& slow = places.emplace_back(SlowPlace{{}, links});
      for (Comparison& link : slow.links) link.still_normal = norm_of(link);
      for (const Rank& rank : job.ranks)
        if (place_of(rank) == place) slow.ranks.push_back(&rank);
      std::ranges::sort(slow.ranks, {}, &Rank::number);
    }
    return places;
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
    const auto slowness = [](const Comparison& link) { return link.wire / std::max(link.typical, 1.0); };
    const double worst = slowness(std::ranges::max(links, {}, slowness));
    std::set<std::pair<Place, Place>> ways;
    for (const Comparison& link : links) {
      if (link.wire <= threshold::kSlowLinkRatio * norm_of(link)) return false;
      if (slowness(link) >= threshold::kAboutAsSlowPart * worst) ways.insert(places_of(*link.link));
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

  SlowLink::Scope scope_;
  Ends ends_;
  std::map<Place, std::vector<Comparison>> links_;
};

}  // namespace

std::vector<SlowPlace> slow_places(const Job& job, SlowLink::Scope scope, Ends ends,
                                   const std::vector<Comparison>& comparisons) {
  return SlowPlaces(scope, ends, comparisons).in(job);
}

}  // namespace ringside::analysis
