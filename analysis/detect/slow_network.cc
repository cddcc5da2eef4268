// Half of the hosts or more send far below their ports' rating, so that no link stands out.
#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/graph/rated_links.h"

namespace ringside::analysis {
namespace {

// With no rating, it is mended to the 10 Gb/s that any cluster has.
double mended_gbs(const SendingHost& host) {
  return host.rated_gbs.value_or(10 * threshold::kSlowestPortGbs);
}

bool sends_slowly(const SendingHost& host) {
  return host.gbs <
         (host.rated_gbs ? *host.rated_gbs / threshold::kSlowNetworkRatio : threshold::kSlowestPortGbs);
}

}  // namespace

void add_slow_network(const Graph& graph, Candidates& candidates) {
  std::vector<SendingHost> hosts = sending_hosts(*graph.seen.job);
  SlowNetwork network{.hosts = hosts.size()};
  std::erase_if(hosts, std::not_fn(sends_slowly));
  if (graph.steps.empty() || 2 * hosts.size() < network.hosts) return;

  // Only slow links and starved proxies are candidates so far, and they explain their own links.
  std::set<int> explained;
  for (const Candidate& other : candidates.all)
    explained.insert(other.finding.suspects.begin(), other.finding.suspects.end());
  // Links run side by side, so only the worst of a collective, or into a receiver, counts.
  std::map<std::pair<const Comm*, const CommMember*>, std::pair<const Link*, double>> worst;
  for (const SendingHost& host : hosts) {
    network.slow_hosts.push_back({host.host, host.bytes, host.senders});
    for (const auto& [link, wire] : host.links) {
      if (explained.contains(link->carrier->owner->number) ||
          explained.contains(link->receiver->owner->number))
        continue;
      auto& known = worst[{link->sender->communicator, link->is_p2p ? link->receiver : nullptr}];
      if (const double saved = wire * (1 - host.gbs / mended_gbs(host)); saved > known.second)
        known = {link, saved};
    }
  }
  if (worst.empty()) return;

  Candidate candidate = candidate_in(graph, graph.whole_run(), {}, {});
  for (const auto& [place, saving] : worst)
    mend_transfers(graph, kernels_over(graph, *saving.first, graph.whole_run()), {saving.second},
                   candidate.mend);
  candidate.is_certain = true;
  const auto typical = hosts.begin() + std::ssize(hosts) / 2;
  std::ranges::nth_element(hosts, typical, {}, &SendingHost::gbs);
  network.gbs = typical->gbs;
  network.rated_gbs = typical->rated_gbs;
  candidate.finding.details = std::move(network);
  candidates.all.push_back(std::move(candidate));
}

}  // namespace ringside::analysis
