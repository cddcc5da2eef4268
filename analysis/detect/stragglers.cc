#include "analysis/detect/stragglers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/own_time.h"
#include "analysis/detect/sampling_error.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/groups.h"
#include "analysis/job/pipelines.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Any host has a hiccup now and then, so the two largest of a kind are set aside.
struct Hiccups {
  void add(double delay) {
    second = std::max(second, std::min(worst, delay));
    worst = std::max(worst, delay);
  }
  double worst = 0, second = 0;
};

// One member's lateness, in which chance cancels out.
struct Tally {
  // `part`: of one arrival.
  void add(double lateness, double part) {
    count += part;
    sum += lateness;
    late.add(lateness);
    early.add(-lateness);
    if (lateness < 0) early_squares += lateness * lateness;
  }
  double lasting() const { return sum - late.worst - late.second + early.worst + early.second; }
  // Chance makes a rank early as often as late, so its early arrivals show how large chance is.
  double deviations() const {
    const double squares = early_squares - early.worst * early.worst - early.second * early.second;
    return count < threshold::kLeastArrivals ? 0 : lasting() / std::sqrt(2 * std::max(squares, 1.0));
  }
  bool is_beyond_chance() const { return deviations() > threshold::kDeviations; }

  double count = 0, sum = 0, early_squares = 0;
  Hiccups late, early;
};

struct Observed {
  std::unordered_map<const CommMember*, std::array<Tally, 2>> tallies;  // collectives; sends and receives
  // From the end of its first compared operation, as ranks start up and begin to trace at different times.
  std::unordered_map<const Rank*, Period> spans;
};

// A first operation of a kind makes connections, and ranks wait for each other inside its call. One that
// comes much later, as in a first evaluation, is no part of the start.
Nanos end_of_start_up(const Rank& rank) {
  std::vector<Nanos> firsts;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.number == 0 && !op.shape->is_open() && !op.shape->only_position) firsts.push_back(op.end());
  if (firsts.empty()) return 0;
  std::vector<Nanos> ends;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops) ends.push_back(op.end());
  const Nanos limit = percentile(ends, threshold::kLongestStartUpPercent);
  std::erase_if(firsts, [limit](Nanos end) { return end > limit; });
  return firsts.empty() ? 0 : std::ranges::max(firsts);
}

// A group meets all its peers at once, so it is late once, and not once for each.
class GroupArrivals {
 public:
  explicit GroupArrivals(const CommMember& member) : member_(member) {}

  void add(const Op& op, double lateness) {
    if (group_of_op_.empty()) number_groups();
    const int peers = op.shape->timed_in_group / 2;
    Arrival& arrival = arrivals_[group_of_op_[&op - member_.ops.data()]];
    arrival = {arrival.lateness + lateness / peers, arrival.part + 0.5 / peers};
  }

  void add_to(Tally& tally) const {
    for (const auto& [lateness, part] : arrivals_) tally.add(lateness, part);
  }

 private:
  struct Arrival {
    double lateness, part;
  };

  void number_groups() {
    group_of_op_.resize(member_.ops.size());
    arrivals_.emplace_back();  // for any whose group has lost its start
    for_each_group(member_, [this](std::span<const Op* const> group) {
      for (const Op* op : group) group_of_op_[op - member_.ops.data()] = arrivals_.size();
      arrivals_.emplace_back();
    });
  }

  const CommMember& member_;
  std::vector<std::size_t> group_of_op_;
  std::vector<Arrival> arrivals_;
};

Observed observe(const Job& job, const JobLateness& lateness, const IsInPart& is_in_part) {
  Observed seen;
  for (const Rank& rank : job.ranks) {
    const Nanos started_up = job.is_sampled() ? 0 : end_of_start_up(rank);
    const auto counts = [&](const Lateness& one) {
      return one.rank_op.op->end() >= started_up && is_in_part(one.rank_op);
    };
    Period span{kForever, 0};
    for (const CommMember* member : rank.members) {
      lateness.at(member).for_each_op([&](const Lateness& one) {
        const Nanos end = one.rank_op.op->end();
        if (counts(one)) span = {std::min(span.start, end), std::max(span.end, end)};
      });
    }
    if (span.start == kForever) continue;
    seen.spans[&rank] = span;
    for (const CommMember* member : rank.members) {
      std::array<Tally, 2>& tallies = seen.tallies[member];
      GroupArrivals groups(*member);
      lateness.at(member).for_each_op([&](const Lateness& one) {
        if (!counts(one)) return;
        const Op& op = *one.rank_op.op;
        const auto so_far = static_cast<double>(op.end() - span.start);
        const double late = std::clamp<double>(one.late, -so_far, so_far) * op.shape->weight;
        if (op.shape->timed_in_group > 2) {
          groups.add(op, late);
        } else {
          tallies[op.shape->is_p2p()].add(late, 1);
        }
      });
      groups.add_to(tallies[1]);
    }
  }
  return seen;
}

// Returns how many of its arrivals were compared.
double measure_lateness(Straggler& straggler, Observed& seen, Stragglers& result) {
  double arrivals = 0, lasting = 0;
  // Sends and receives come last, as even a healthy pipeline is late in them.
  std::multimap<std::pair<bool, double>, const CommMember*, std::greater<>> by_lateness;
  for (const CommMember* member : straggler.rank->members) {
    double late = 0;
    for (const Tally& tally : seen.tallies[member]) {
      arrivals += tally.count;
      if (const double share = tally.late.worst / straggler.span;
          share > result.worst_single_delay.share && !straggler.rank->process->is_sampled())
        result.worst_single_delay = {member, tally.late.worst, share};
      if (!tally.is_beyond_chance()) continue;
      late += std::max(tally.sum, tally.lasting());
      lasting += tally.lasting();
      straggler.deviations = std::max(straggler.deviations, tally.deviations());
    }
    const Tally& collectives = seen.tallies[member][0];
    const bool in_collectives =
        collectives.is_beyond_chance() && collectives.lasting() >= threshold::kLeastNoticed * straggler.span;
    if (late > 0) by_lateness.emplace(std::pair(in_collectives, late), member);
  }
  if (lasting < threshold::kLeastNoticed * straggler.span) by_lateness.clear();
  for (const auto& [key, member] : by_lateness) {
    straggler.late_in.push_back(member);
    straggler.late_share += key.second / straggler.span;
  }
  return arrivals;
}

int node_of(const Rank& rank) { return std::ranges::min(hidden_with(rank), {}, &Rank::number)->number; }

// Ranks that cannot be told apart count once, or they would vouch for each other.
class Shares {
 public:
  void add(int node, double share) { by_node_[node].push_back(share); }
  std::size_t size() const { return by_node_.size(); }

  // After the last add().
  double typical_beside(int own_node) {
    if (!peers_) {
      std::vector<double> means;
      for (const auto& [node, shares] : by_node_) means.push_back(mean_of(shares));
      peers_.emplace(std::move(means));
    }
    return peers_->typical_beside(mean_of(by_node_.at(own_node)));
  }

 private:
  static double mean_of(const std::vector<double>& shares) {
    return std::reduce(shares.begin(), shares.end()) / static_cast<double>(shares.size());
  }

  std::map<int, std::vector<double>> by_node_;
  std::optional<Peers> peers_;
};

// Ranks that meet in collectives on NVLink leave them together, so they are mostly late together. One that is
// only a little late must be borne out by them, or it is just the one with the worst luck.
double cost_borne_out_by_siblings(const Straggler& straggler, const Stragglers& all) {
  const auto ties_ranks = [](const CommMember* member) {
    return member->communicator->nodes.size() == 1 && !member->ops.empty() && !has_gpu_times(*member);
  };
  const auto tie = std::ranges::find_if(straggler.rank->members, ties_ranks);
  if (tie == straggler.rank->members.end() || straggler.proven_cost >= threshold::kLeastCostOfOneSibling)
    return straggler.proven_cost;
  double excess = 0;
  for (const CommMember* sibling : (*tie)->siblings())
    if (const Straggler* other = all.of(*sibling->owner))
      excess += other->own_share - straggler.peers_own_share;
  return std::min(straggler.proven_cost, excess / static_cast<double>((*tie)->siblings().size()));
}

// Even a healthy stage is late to its neighbours and to the whole job, so only its replicas show what chance
// gives.
void compare_with_replicas(Straggler& straggler, const Job& job, Observed& seen) {
  std::optional<double> deviations;
  for (const CommMember* member : straggler.rank->members)
    if (const Tally& tally = seen.tallies[member][0];
        tally.count >= threshold::kLeastArrivals && member->communicator->size < job.size)
      deviations = std::max(deviations.value_or(0), tally.deviations());
  straggler.deviations = deviations.value_or(straggler.deviations);
  if (straggler.deviations <= threshold::kDeviations) straggler.proven_cost = 0;
}

// The root of a tree shows an arrival only when it is late, so most of its own time hides in the tree. A wait
// there cannot be why it is late, if all the nodes leave that tree together.
bool is_late_root(const Straggler& straggler) {
  const double excess = straggler.own_share + straggler.common_tree_share - straggler.peers_own_share;
  return straggler.proven_cost < threshold::kLeastCost &&
         std::min({straggler.late_share, straggler.common_tree_share, excess}) >= threshold::kLeastCostOfRoot;
}

}  // namespace

const Straggler* Stragglers::of(const Rank& rank) const {
  const auto found = places.find(&rank);
  if (found == places.end()) return nullptr;
  const auto [is_late, index] = found->second;
  return &(is_late ? late : punctual)[index];
}

Stragglers find_stragglers(const Job& job, const JobLateness& lateness, const IsInPart& is_in_part) {
  Observed seen = observe(job, lateness, is_in_part);
  Stragglers result;
  OwnTime own_time(job);
  std::map<Role, Shares> by_role, at_most_by_role;
  Shares all, all_at_most;
  std::vector<Role> roles;
  for (const Rank& rank : job.ranks) {
    Straggler straggler{&rank};
    const auto span = seen.spans.find(&rank);
    if (span == seen.spans.end()) {
      result.untimed.push_back(rank.number);
      continue;
    }
    // Samples are too far apart to mark where the run begins and ends.
    const Role role =
        own_time.measure(straggler, job.is_sampled() ? rank.process->traced.front() : span->second);
    if (measure_lateness(straggler, seen, result) < threshold::kLeastArrivals) {
      result.untimed.push_back(rank.number);
      continue;
    }
    const int node = node_of(rank);
    by_role[role].add(node, straggler.own_share);
    at_most_by_role[role].add(node, straggler.own_share + straggler.unsure_share);
    all.add(node, straggler.own_share);
    all_at_most.add(node, straggler.own_share + straggler.unsure_share);
    if (!straggler.late_in.empty()) roles.push_back(role);
    (straggler.late_in.empty() ? result.punctual : result.late).push_back(std::move(straggler));
  }

  if (all.size() < 2) result.late.clear();
  for (const bool is_late : {false, true})
    for (std::size_t index = 0; const Straggler& one : is_late ? result.late : result.punctual)
      result.places[one.rank] = {is_late, index++};
  const bool is_pipeline =
      std::ranges::any_of(by_role, [](const auto& entry) { return entry.first.has_lone_receives; });
  const auto stages = job.is_sampled() ? std::vector<std::vector<const Rank*>>() : pipeline_stages(job);
  const bool has_replicas = !stages.empty() && stages.front().size() > 1;
  std::unordered_map<const Rank*, double> margins;
  if (job.is_sampled()) margins = margins_of_error(job);
  std::vector<double> margin_shares;
  for (const auto& [rank, margin] : margins)
    if (const Straggler* one = result.of(*rank)) margin_shares.push_back(margin / one->span);
  if (!margin_shares.empty()) result.sampling_margin = percentile(margin_shares, 50);
  for (std::size_t index = 0; index < result.late.size(); ++index) {
    Straggler& one = result.late[index];
    const int node = node_of(*one.rank);
    Shares& alike = by_role.at(roles[index]);
    const bool has_own_role = alike.size() >= threshold::kLeastRanksInRole;
    // A pipeline's stages differ too much to vouch for each other.
    const bool has_one_replica = is_pipeline && alike.size() == 2;
    one.peers_own_share = (has_own_role || has_one_replica ? alike : all).typical_beside(node);
    one.proven_cost = one.cost();
    one.may_be_chance =
        job.is_sampled() && one.own_share - one.peers_own_share < margins[one.rank] / one.span;
    if (!job.is_sampled()) one.proven_cost = cost_borne_out_by_siblings(one, result);
    if (has_replicas) compare_with_replicas(one, job, seen);
    if (has_own_role) continue;
    if (!is_pipeline && !has_replicas && !job.is_sampled() && is_late_root(one)) {
      one.own_share += one.common_tree_share;
      one.proven_cost = one.cost();
      continue;
    }
    // Roles differ in how much of their own time hides in operations with no known arrival, so it must also
    // stand out with that time counted. In a pipeline, that time of its own may all be waiting.
    const double at_most = one.own_share + one.unsure_share;
    Shares& others = has_one_replica ? at_most_by_role.at(roles[index]) : all_at_most;
    const double excess = (is_pipeline ? one.own_share : at_most) - others.typical_beside(node);
    one.proven_cost = std::min(one.proven_cost, excess / one.overlap());
  }
  return result;
}

}  // namespace ringside::analysis
