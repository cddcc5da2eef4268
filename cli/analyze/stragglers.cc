#include "cli/analyze/stragglers.h"

#include <cmath>
#include <map>
#include <unordered_map>

#include "cli/analyze/findings.h"
#include "cli/analyze/lateness.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLeastArrivals = 5;
constexpr double kDeviations = 3;

// One seat's lateness, in which chance cancels out.
struct Tally {
  void add(double late) {
    ++count;
    sum += late;
    if (late < 0) early_squares += late * late;
    second_worst = std::max(second_worst, std::min(worst, late));
    worst = std::max(worst, late);
  }
  // Any host has a hiccup now and then.
  double lasting() const { return sum - worst - second_worst; }
  // Chance makes a rank early as often as late, so its early arrivals show how large chance is.
  bool is_beyond_chance() const {
    return count >= kLeastArrivals && lasting() > kDeviations * std::sqrt(2 * early_squares);
  }

  std::size_t count = 0;
  double sum = 0, early_squares = 0, worst = 0, second_worst = 0;
};

struct Observed {
  std::unordered_map<const Seat*, std::array<Tally, 2>> tallies;  // collectives; sends and receives
  std::unordered_map<const Rank*, Period> spans;
};

Observed observe(const Job& job) {
  Observed seen;
  for (const Comm& comm : job.comms) {
    for_each_lateness(comm, [&](const Lateness& lateness) {
      const auto [seat, op] = lateness.party;
      seen.tallies[seat][op->shape->is_p2p()].add(lateness.late);
      Period& span = seen.spans.try_emplace(seat->owner, Period{op->end(), op->end()}).first->second;
      span = {std::min(span.start, op->end()), std::max(span.end, op->end())};
    });
  }
  return seen;
}

// Ranks are alike if Ringside sees as much of them, and they have the same kind of place in a pipeline.
struct Role {
  std::size_t timed_seats = 0;
  unsigned directions = 0;
  auto operator<=>(const Role&) const = default;
};

Role measure_time(Straggler& straggler, Period span) {
  Role role;
  std::vector<Period> all, sure;
  for (const Seat* seat : straggler.rank->seats) {
    const std::size_t before = all.size();
    for (const Op& op : seat->ops) {
      if (op.shape->source == Source::kEnqueueOnly) continue;
      all.push_back({op.arrival, op.end()});
      if (op.shape->arrival_known) sure.push_back(all.back());
      if (op.shape->is_p2p())
        role.directions |= 1U << (2 * (op.shape->function == Name::kSend) + (op.shape->peer > seat->rank));
    }
    role.timed_seats += all.size() > before;
  }
  straggler.in_nccl = united(std::move(all));
  straggler.span = std::max(time_within(straggler.rank->process->traced, span), 1.0);
  const double blocked = time_within(straggler.in_nccl, span);
  straggler.own_share = 1 - blocked / straggler.span;
  straggler.unsure_share = (blocked - time_within(united(std::move(sure)), span)) / straggler.span;
  return role;
}

// Returns how many of its arrivals were compared.
std::size_t measure_lateness(Straggler& straggler, Observed& seen, Stragglers& result) {
  std::size_t arrivals = 0;
  double lasting = 0;
  std::multimap<double, const Seat*, std::greater<>> by_lateness;
  for (const Seat* seat : straggler.rank->seats) {
    double late = 0;
    for (const Tally& tally : seen.tallies[seat]) {
      arrivals += tally.count;
      if (const double share = tally.worst / straggler.span; share > result.worst_single_delay.share)
        result.worst_single_delay = {seat, tally.worst, share};
      if (!tally.is_beyond_chance()) continue;
      late += tally.sum;
      lasting += tally.lasting();
    }
    if (late > 0) by_lateness.emplace(late, seat);
  }
  if (lasting < kLeastCost * straggler.span) by_lateness.clear();
  for (const auto& [late, seat] : by_lateness) {
    straggler.late_in.push_back(seat);
    straggler.late_share += late / straggler.span;
  }
  return arrivals;
}

}  // namespace

Stragglers find_stragglers(const Job& job) {
  Observed seen = observe(job);
  Stragglers result;
  std::map<Role, std::vector<double>> own_shares;
  std::vector<double> everyone;
  std::vector<Role> roles;
  for (const Rank& rank : job.ranks) {
    Straggler straggler{&rank};
    const auto span = seen.spans.find(&rank);
    const Role role = span == seen.spans.end() ? Role() : measure_time(straggler, span->second);
    if (span == seen.spans.end() || measure_lateness(straggler, seen, result) < kLeastArrivals) {
      result.untimed.push_back(rank.number);
      continue;
    }
    own_shares[role].push_back(straggler.own_share);
    everyone.push_back(straggler.own_share);
    if (straggler.late_in.empty()) continue;
    roles.push_back(role);
    result.late.push_back(std::move(straggler));
  }

  std::map<Role, Peers> by_role;
  for (auto& [role, shares] : own_shares) by_role.emplace(role, std::move(shares));
  const Peers all(std::move(everyone));
  for (std::size_t index = 0; index < roles.size(); ++index) {
    Straggler& straggler = result.late[index];
    const Peers& alike = by_role.at(roles[index]);
    // One other rank may be slow itself, so it takes two to stand for the role.
    const Peers& peers = alike.size() > 2 ? alike : all;
    straggler.peers_own_share =
        peers.size() > 1 ? peers.typical_beside(straggler.own_share) : straggler.own_share;
  }
  return result;
}

}  // namespace ringside::cli
