// Ranks whose work takes longer than that of their like, in most steps of some stretch.
#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

struct LateNode : ExcessTable::Lateness {
  Index node, timeline;  // the one that shows it best
};
using Group = std::vector<LateNode>;

class LateRankFinder {
 public:
  LateRankFinder(const Graph& graph, const Excess& excess, Candidates& candidates)
      : graph_(graph), seen_(graph.seen), excess_(excess), candidates_(candidates) {}

  void add_all() {
    find_late_nodes();
    for (const Comm& comm : seen_.job->comms) add_communicator(comm);
    std::vector<Group> groups = by_host();
    for (auto group = groups.begin(); group != groups.end(); ++group) {
      for (auto other = group + 1; other != groups.end() && !group->empty(); ++other)
        if (!other->empty() && may_wait_for_each_other(*group, *other))
          std::ranges::copy(std::exchange(*other, {}), std::back_inserter(*group));
      if (!group->empty()) candidates_.all.push_back(candidate_for(*group));
    }
  }

 private:
  const std::string& host_of(Index timeline) const { return seen_.timelines[timeline].rank->host(); }

  // A sender's GPU goes on while its proxy still sends, so a slower link hides some of the sender's work. If
  // that sender is the only peer, its receiver then seems to have more. So does one that takes in an exchange
  // so late, but that does not delay the calls that follow a collective.
  const Link* link_that_explains(const LateNode& late) const {
    for (const Comparison& one : excess_.of_links) {
      const Link& link = *one.link;
      if (may_wait_unseen_for(seen_, one, late.node, late.total)) return &link;
      if (one.wire <= threshold::kSlowLinkRatio * one.typical ||
          seen_.timeline_with(*link.receiver).node != late.node ||
          one.wire - one.typical < threshold::kEpisodePart * late.total)
        continue;
      if (link.sender->communicator->nodes.size() == 2 && seen_.timeline_with(*link.sender).ends_may_lag)
        return &link;
      if (link.is_p2p && one.wire >= threshold::kSchedulerSlowdown * one.typical &&
          late_calls_after_collectives(graph_, late.timeline, late.stretch) < late.total / 2)
        return &link;
    }
    return nullptr;
  }

  // The work that it seems to have goes when that link is mended. False if no link explains it.
  bool give_to_link(const LateNode& late) {
    const Link* link = link_that_explains(late);
    if (!link) return false;
    const NamedRank receiver = named(*link->receiver->owner);
    candidates_.near_misses.emplace_back(doubt::RankOrItsLink{receiver, named(*link->sender->owner)});
    if (link->are_ends_paired && !link->is_p2p) return true;  // its work is real, and its peer's is hidden
    for (Candidate& candidate : candidates_.all)
      if (const auto* slow = candidate.finding.as<SlowLink>(); slow && slow->receiver == receiver)
        std::ranges::copy(candidate_for({late}).mend, std::back_inserter(candidate.mend));
    return true;
  }

  // A host's ranks share its cores.
  void forget_dragged_nodes() {
    std::map<std::string, double> worst;  // by host
    for (const auto& [node, late] : late_)
      worst[host_of(late.timeline)] = std::max(worst[host_of(late.timeline)], late.total);
    std::erase_if(late_, [&](const auto& entry) {
      return entry.second.total < threshold::kDraggedPart * worst[host_of(entry.second.timeline)];
    });
  }

  void find_late_nodes() {
    doubt::MayBeChance by_chance;
    for (Index timeline = 0; timeline < seen_.timelines.size(); ++timeline) {
      const std::optional<ExcessTable::Lateness> lateness = excess_.of_ranks.lateness_of(timeline);
      if (!lateness) continue;
      const Index node = seen_.timelines[timeline].node;
      const double lasting = graph_.time_in(lateness->stretch);
      // Most of a slow GPU's work may be hidden.
      if (lateness->is_beyond_chance && lateness->total >= threshold::kLeastCost / 4 * lasting) {
        if (!late_.contains(node) || late_[node].total < lateness->total)
          late_[node] = {*lateness, node, timeline};
      } else if (lateness->total >= threshold::kLeastCostAmidNoise * lasting) {
        by_chance.ranks.push_back(seen_.timelines[timeline].rank->number);
      }
    }
    forget_dragged_nodes();
    std::erase_if(late_, [this](const auto& entry) { return give_to_link(entry.second); });
    std::ranges::sort(by_chance.ranks);
    if (!by_chance.ranks.empty()) candidates_.near_misses.emplace_back(by_chance);
    for (Index timeline = 0; timeline < seen_.timelines.size(); ++timeline)
      if (!late_.contains(seen_.timelines[timeline].node)) with_punctual_ranks_.insert(host_of(timeline));
  }

  // Its ranks must all be late, and none only dragged on by another. If their hosts' other ranks are
  // punctual, they have a role, such as the first rank of each tensor parallel group.
  void add_communicator(const Comm& comm) {
    if (is_on_one_host(comm.members)) return;
    std::set<Index> nodes;
    for (const CommMember* member : comm.members) nodes.insert(seen_.timeline_with(*member).node);
    const auto total_of = [this](Index node) { return late_.contains(node) ? late_.at(node).total : 0; };
    const auto [least, most] = std::ranges::minmax(transformed(nodes, total_of));
    if (least <= threshold::kDraggedPart * most) return;
    const Group group = transformed(nodes, [this](Index node) { return late_.extract(node).mapped(); });
    Candidate candidate = candidate_for(group);
    if (std::ranges::all_of(group, [this](const LateNode& one) {
          return with_punctual_ranks_.contains(host_of(one.timeline));
        })) {
      const LateRank late = *candidate.finding.as<LateRank>();
      candidate.finding.comm = named(comm);
      candidate.finding.details = Imbalance{.replicas = static_cast<int>(group.size()), .work = late.work};
    }
    candidates_.all.push_back(std::move(candidate));
  }

  // A host whose ranks are all late is one group, and any other late node is its own.
  std::vector<Group> by_host() const {
    std::map<std::pair<std::string, Index>, Group> groups;
    for (const auto& [node, late] : late_)
      groups[{host_of(late.timeline), with_punctual_ranks_.contains(host_of(late.timeline)) ? node : 0}]
          .push_back(late);
    return values_of(std::move(groups));
  }

  // A wait in a kernel that is not NCCL's, such as DeepEP's, looks like work. Ranks that share one are
  // equally late. They are whole hosts, or their lateness rises and falls as one.
  bool may_wait_for_each_other(const Group& group, const Group& others) const {
    const LateNode &one = group.front(), &other = others.front();
    if (std::abs(one.total - other.total) > (1 - threshold::kEpisodePart) * one.total) return false;
    if (group.size() > 1 && others.size() > 1) return true;
    const std::vector<float>&row = excess_.of_ranks[one.timeline],
          &other_row = excess_.of_ranks[other.timeline];
    std::vector<float> changes, apart;
    for (Index step = one.stretch.first + 1; step < one.stretch.last; ++step) {
      const float change = row[step] - row[step - 1], other_change = other_row[step] - other_row[step - 1];
      if (std::isnan(change - other_change)) continue;
      changes.push_back(std::abs(change));
      apart.push_back(std::abs(change - other_change));
    }
    return !changes.empty() && percentile(apart, 50) < percentile(changes, 50) / 2;
  }

  double excess_before(Index kernel) const {
    const Edge& edge = graph_.edges[kernel];
    return edge.is_compared() ? edge.excess() - excess_.stop_before(kernel) : NAN;
  }

  Candidate candidate_for(const Group& group) const {
    const LateNode& worst = *std::ranges::max_element(group, {}, &LateNode::total);
    const bool is_plain = worst.total / worst.steps >= threshold::kSchedulerDelay &&
                          !seen_.kernels[seen_.timelines[worst.timeline].first].is_sum;
    std::vector<Index> suspects;
    for (const LateNode& late : group)
      std::ranges::copy(seen_.nodes[late.node], std::back_inserter(suspects));
    Candidate candidate =
        candidate_in(graph_, worst.stretch, {&worst.timeline, 1}, {is_plain, /*is_of_work=*/true});
    if (!is_plain) candidate.least_cost_ns += worst.hiccups;
    // A fault may come and go before it stays, or go on unseen.
    std::erase_if(candidate.steps_without, [&](Index step) {
      const float excess = excess_.of_ranks[worst.timeline][step];
      return std::isnan(excess) || excess >= threshold::kEpisodePart * worst.total / worst.steps;
    });
    for (const Index timeline : suspects)
      mend_work(
          graph_, timeline, worst.stretch, [this](Index kernel) { return excess_before(kernel); },
          candidate.mend);
    leave_spread(graph_, excess_.of_ranks.usual_spread(), candidate.mend);
    candidate.least_step = host_time_in_step(graph_, worst.timeline, worst.stretch);
    LateRank late = details_of(graph_, worst.timeline, candidate);
    if (group.size() == 1) suspects = suspects_in(seen_, worst.node, worst.total);
    if (suspects.size() < seen_.nodes[worst.node].size()) late.part = LateRank::Part::kHost;
    late.are_all_late = group.size() > 1;
    blame(seen_, suspects, candidate.finding);
    candidate.finding.details = std::move(late);
    return candidate;
  }

  const Graph& graph_;
  const Observations& seen_;
  const Excess& excess_;
  Candidates& candidates_;
  std::map<Index, LateNode> late_;             // by node
  std::set<std::string> with_punctual_ranks_;  // hosts
};

}  // namespace

LateRank details_of(const Graph& graph, Index timeline, const Candidate& candidate) {
  double work = 0, saved = 0, late = 0, by_host = 0;
  for (const Saving& saving : candidate.mend) {
    const Kernel& kernel = graph.seen.kernels[saving.kernel];
    if (kernel.timeline != timeline) continue;
    work += graph.edges[saving.kernel].work;
    saved += saving.likely_work();
    if (!kernel.has_call || saving.work <= 0 || saving.hidden_work != 0) continue;
    late += saving.work;
    by_host += std::clamp(graph.edges[saving.kernel].late_call, 0.0F, saving.work);
  }
  using enum LateRank::Part;
  const double share = std::min(work / std::max(graph.time_in(candidate.steps), 1.0), 1.0);
  return {.work = {share, share * (1 - saved / std::max(work, 1.0))},
          .part = late < saved / 10     ? kUnknown
                  : by_host >= late / 2 ? kHost
                                        : kGpu};
}

void add_late_ranks(const Graph& graph, const Excess& excess, Candidates& candidates) {
  LateRankFinder(graph, excess, candidates).add_all();
}

}  // namespace ringside::analysis
