#include "analysis/graph/switches.h"

#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Of a switch's links. With fewer, two bad hosts explain as much.
constexpr double kLeastSlowPart = 0.75;

const std::vector<std::string>& switches_above(const CommMember& member) {
  return member.owner->process->switches;
}

// Of equal explanations the first counts: a whole switch, and the lowest.
struct SwitchPart {
  bool is_uplinks;
  std::size_t tier;
  std::string_view name;
  auto operator<=>(const SwitchPart&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::map<SwitchPart, std::vector<const Comparison*>> links_by_switch(const std::vector<Comparison>& links) {
  std::map<SwitchPart, std::vector<const Comparison*>> groups;
  for (const Comparison& one : links) {
    const auto &from = switches_above(*one.link->carrier), &to = switches_above(*one.link->receiver);
    for (const auto& [own, other] : {std::pair(&from, &to), std::pair(&to, &from)}) {
      for (std::size_t tier = 0; tier < own->size() && !other->empty(); ++tier) {
        const std::string& name = (*own)[tier];
        const bool turns_here = std::ranges::count(*other, name) > 0;
        if (!turns_here || own == &from) groups[{false, tier, name}].push_back(&one);
        if (turns_here) break;
        groups[{true, tier, name}].push_back(&one);
      }
    }
  }
  return groups;
}

bool have_a_host_in_common(const std::vector<Comparison>& links) {
  const auto is_on_all = [&links](const std::string& host) {
    return std::ranges::all_of(links, [&host](const Comparison& one) {
      return one.link->carrier->host() == host || one.link->receiver->host() == host;
    });
  };
  return is_on_all(links.front().link->carrier->host()) || is_on_all(links.front().link->receiver->host());
}

using SlowLinksOfHosts = std::map<std::string_view, std::size_t>;

void count_for_its_ends(const Comparison& slow, SlowLinksOfHosts& counts) {
  for (const CommMember* end : {slow.link->carrier, slow.link->receiver}) ++counts[end->host()];
}

// Each of them has an end with further slow links, for which that host must be at fault anyway.
bool do_hosts_explain(const std::vector<Comparison>& links, const SlowLinksOfHosts& of_all) {
  SlowLinksOfHosts own;
  for (const Comparison& one : links) count_for_its_ends(one, own);
  const auto has_more = [&](const CommMember* end) { return of_all.at(end->host()) > own.at(end->host()); };
  return have_a_host_in_common(links) || std::ranges::all_of(links, [&](const Comparison& one) {
           return has_more(one.link->carrier) || has_more(one.link->receiver);
         });
}

}  // namespace

void hold_against_quick_links(std::vector<Comparison>& links, double ratio) {
  constexpr int kQuickPercentile = 20;
  constexpr double kStillNormalRatio = 2;
  const auto group_of = [](const Comparison& one) {
    return std::pair(one.link->sender->communicator, one.link->is_p2p);
  };
  std::map<std::pair<const Comm*, bool>, std::vector<double>> paces;
  for (const Comparison& one : links) paces[group_of(one)].push_back(one.wire / one.bytes);
  for (auto& [group, own] : paces) own = {percentile(own, kQuickPercentile)};
  for (Comparison& one : links) {
    const double quick = one.bytes * paces[group_of(one)].front();
    if (one.typical <= ratio * kStillNormalRatio * quick) continue;
    one.typical = one.usual = quick;
    one.still_normal = kStillNormalRatio * quick;
  }
}

std::vector<SharedSwitch> switches_of_slow_links(std::vector<Comparison> links, double ratio) {
  const auto groups = links_by_switch(links);
  if (groups.empty()) return {};
  hold_against_quick_links(links, ratio);
  const auto is_slow = [ratio](const Comparison& one) { return one.wire > ratio * one.still_normal; };
  SlowLinksOfHosts of_hosts;
  for (const Comparison& one : links)
    if (is_slow(one)) count_for_its_ends(one, of_hosts);
  std::vector<SharedSwitch> found;
  for (const auto& [part, all] : groups) {
    SharedSwitch shared{std::string(part.name), {}, {}};
    std::set<std::string_view> far_switches;
    for (const Comparison* one : all) {
      if (!is_slow(*one)) continue;
      shared.links.push_back(*one);
      for (const CommMember* end : {one->link->carrier, one->link->receiver}) {
        const std::vector<std::string>& above = switches_above(*end);
        if (std::ranges::count(above, part.name) > 0) {
          shared.ranks.insert(end->owner);
        } else {
          far_switches.insert(above[std::min(part.tier, above.size() - 1)]);
        }
      }
    }
    // Uplinks that all lead to one other switch may as well be that one's.
    if (static_cast<double>(shared.links.size()) >= kLeastSlowPart * static_cast<double>(all.size()) &&
        !do_hosts_explain(shared.links, of_hosts) && (!part.is_uplinks || far_switches.size() > 1))
      found.push_back(std::move(shared));
  }
  std::ranges::stable_sort(found, std::greater(), [](const SharedSwitch& one) { return one.links.size(); });
  return found;
}

}  // namespace ringside::analysis
