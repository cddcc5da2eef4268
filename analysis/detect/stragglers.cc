#include "analysis/detect/stragglers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/sampling_error.h"
#include "analysis/detect/thresholds.h"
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
  bool is_beyond_chance() const {
    const double squares =
        std::max(early_squares - early.worst * early.worst - early.second * early.second, 0.0);
    return count >= threshold::kLeastArrivals && lasting() > threshold::kDeviations * std::sqrt(2 * squares);
  }

  double count = 0, sum = 0, early_squares = 0;
  Hiccups late, early;
};

struct Observed {
  std::unordered_map<const CommMember*, std::array<Tally, 2>> tallies;  // collectives; sends and receives
  // From the end of its first compared operation, as ranks start up and begin to trace at different times.
  std::unordered_map<const Rank*, Period> spans;
};

Observed observe(const Job& job, const IsInPart& is_in_part) {
  Observed seen;
  for (const Comm& comm : job.comms) {
    for_each_lateness(comm, [&](const Lateness& lateness) {
      if (!is_in_part(lateness.rank_op)) return;
      const Nanos end = lateness.rank_op.op->end();
      Period& span = seen.spans.try_emplace(lateness.rank_op.member->owner, Period{end, end}).first->second;
      span = {std::min(span.start, end), std::max(span.end, end)};
    });
  }
  for (const Comm& comm : job.comms) {
    for_each_lateness(comm, [&](const Lateness& lateness) {
      if (!is_in_part(lateness.rank_op)) return;
      const auto [member, op] = lateness.rank_op;
      const auto so_far = static_cast<double>(op->end() - seen.spans[member->owner].start);
      // A group meets all its peers at once, so it is late once, and not once for each.
      const double peers = std::max(op->shape->timed_in_group / 2, 1);
      seen.tallies[member][op->shape->is_p2p()].add(
          std::clamp(lateness.late, -so_far, so_far) * op->shape->weight / peers,
          op->shape->timed_in_group > 2 ? 0.5 / peers : 1);
    });
  }
  return seen;
}

// A rank is compared with those that do the same work, such as the same pipeline stage of other replicas,
// and of which Ringside sees as much.
struct Role {
  std::size_t sure_members = 0, unsure_members = 0;  // with operations whose arrival is known, and is not
  unsigned directions = 0;  // a bit each for sending and receiving, up and down the pipeline
  bool has_lone_receives = false;
  auto operator<=>(const Role&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::vector<const Op*> spanned_by_end(const CommMember& member) {
  std::vector<const Op*> ops;
  for (const Op& op : member.ops)
    if (op.shape->source != Source::kEnqueueOnly || op.shape->of_node) ops.push_back(&op);
  std::ranges::sort(ops, {}, &Op::end);
  return ops;
}

Role measure_time(Straggler& straggler, Period span) {
  Role role;
  std::vector<Period> all, sure;
  double unsampled = 0, unsampled_unsure = 0;  // in the operations that samples stand for
  for (const CommMember* member : straggler.rank->members) {
    const std::size_t sure_before = sure.size(), unsure_before = all.size() - sure.size();
    Nanos previous_end = 0;
    for (const Op* spanned : spanned_by_end(*member)) {
      const Op& op = *spanned;
      // A communicator's kernels run in order, however early the proxy began.
      const Nanos earliest = std::exchange(previous_end, op.end());
      all.push_back({op.shape->arrival_known ? op.arrival : std::max(op.arrival, earliest), op.end()});
      if (op.shape->arrival_known) sure.push_back(all.back());
      const double others = static_cast<double>(op.blocked) * (op.shape->weight - 1);
      unsampled += others;
      if (!op.shape->arrival_known) unsampled_unsure += others;
      const bool may_send_by_nvlink = op.shape->group_size > 1 && member->siblings().size() > 1;
      role.has_lone_receives |=
          op.shape->function == Name::kRecv && !op.shape->arrival_known && !may_send_by_nvlink;
      if (op.shape->is_p2p())
        role.directions |= 1U << (2 * (op.shape->function == Name::kSend) + (op.shape->peer > member->rank));
    }
    role.sure_members += sure.size() > sure_before;
    role.unsure_members += all.size() - sure.size() > unsure_before;
  }
  straggler.in_nccl = united(std::move(all));
  straggler.compared = span;
  straggler.span = std::max(time_within(straggler.rank->process->traced, span), 1.0);
  const double blocked = time_within(straggler.in_nccl, span);
  straggler.own_share = 1 - (blocked + unsampled) / straggler.span;
  straggler.unsure_share =
      (blocked + unsampled_unsure - time_within(united(std::move(sure)), span)) / straggler.span;
  return role;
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

// Ranks that cannot be told apart count once, or they would vouch for each other.
class Shares {
 public:
  void add(const Rank& rank, double share) { by_node_[node_of(rank)].push_back(share); }
  std::size_t size() const { return by_node_.size(); }

  // After the last add().
  double typical_beside(const Rank& rank) {
    if (!peers_) {
      std::vector<double> means;
      for (const auto& [node, shares] : by_node_) means.push_back(mean_of(shares));
      peers_.emplace(std::move(means));
    }
    return peers_->typical_beside(mean_of(by_node_.at(node_of(rank))));
  }

 private:
  static int node_of(const Rank& rank) {
    return std::ranges::min(hidden_with(rank), {}, &Rank::number)->number;
  }
  static double mean_of(const std::vector<double>& shares) {
    return std::reduce(shares.begin(), shares.end()) / static_cast<double>(shares.size());
  }

  std::map<int, std::vector<double>> by_node_;
  std::optional<Peers> peers_;
};

}  // namespace

std::unordered_map<const Rank*, const Straggler*> Stragglers::by_rank() const {
  std::unordered_map<const Rank*, const Straggler*> all;
  for (const std::vector<Straggler>* some : {&late, &punctual})
    for (const Straggler& one : *some) all[one.rank] = &one;
  return all;
}

Stragglers find_stragglers(const Job& job, const IsInPart& is_in_part) {
  Observed seen = observe(job, is_in_part);
  Stragglers result;
  std::map<Role, Shares> by_role;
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
    const Role role = measure_time(straggler, job.is_sampled() ? rank.process->traced.front() : span->second);
    if (measure_lateness(straggler, seen, result) < threshold::kLeastArrivals) {
      result.untimed.push_back(rank.number);
      continue;
    }
    by_role[role].add(rank, straggler.own_share);
    all.add(rank, straggler.own_share);
    all_at_most.add(rank, straggler.own_share + straggler.unsure_share);
    if (!straggler.late_in.empty()) roles.push_back(role);
    (straggler.late_in.empty() ? result.punctual : result.late).push_back(std::move(straggler));
  }

  if (all.size() < 2) result.late.clear();
  const bool is_pipeline =
      std::ranges::any_of(by_role, [](const auto& entry) { return entry.first.has_lone_receives; });
  std::unordered_map<const Rank*, double> margins;
  if (job.is_sampled()) margins = margins_of_error(job);
  std::vector<double> margin_shares;
  for (const auto& [rank, one] : result.by_rank()) margin_shares.push_back(margins[rank] / one->span);
  if (!margin_shares.empty()) result.sampling_margin = percentile(margin_shares, 50);
  for (std::size_t index = 0; index < result.late.size(); ++index) {
    Straggler& one = result.late[index];
    Shares& alike = by_role.at(roles[index]);
    one.peers_own_share =
        (alike.size() >= threshold::kLeastRanksInRole ? alike : all).typical_beside(*one.rank);
    one.proven_cost = one.cost();
    one.may_be_chance =
        job.is_sampled() && one.own_share - one.peers_own_share < margins[one.rank] / one.span;
    if (alike.size() >= threshold::kLeastRanksInRole) continue;
    // Roles differ in how much of their own time hides in operations with no known arrival, so it must also
    // stand out with that time counted. In a pipeline, that time of its own may all be waiting.
    const double at_most = one.own_share + one.unsure_share;
    const double excess = (is_pipeline ? one.own_share : at_most) - all_at_most.typical_beside(*one.rank);
    one.proven_cost = std::min(one.proven_cost, excess / one.overlap());
  }
  return result;
}

}  // namespace ringside::analysis
