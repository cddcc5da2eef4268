#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/detect/step_noise.h"
#include "analysis/detect/stops.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// The last rank to come to one meeting.
struct Latest {
  const CommMember* member = nullptr;
  double late = 0, runner_up = 0;  // the second is of another node
  double own = 0;                  // the most that any rank was late without having waited elsewhere
  const CommMember* cause = nullptr;
  Period cause_away{};
};

// What is usual for a rank at that call does not count, as a pipeline's stages differ in every step.
std::vector<double> beyond_usual(const std::vector<Lateness>& arrivals, std::vector<double> values) {
  // Any of its operations may stand for an all-to-all.
  const auto call_of = [&](std::size_t index) {
    const Shape* shape = arrivals[index].rank_op.op->shape;
    return shape->is_p2p() ? nullptr : shape;
  };
  std::map<const Shape*, std::vector<double>> by_call;
  for (std::size_t index = 0; index < values.size(); ++index)
    by_call[call_of(index)].push_back(values[index]);
  std::map<const Shape*, double> usual;
  // Of two hosts that are late by turns, one has a late median, but not a late mean.
  for (auto& [shape, all] : by_call) {
    const double mean = std::reduce(all.begin(), all.end()) / static_cast<double>(all.size());
    usual[shape] = std::max(std::min(percentile(all, 50), mean), 0.0);
  }
  for (std::size_t index = 0; index < values.size(); ++index) values[index] -= usual[call_of(index)];
  return values;
}

void add_arrivals(const std::vector<Lateness>& arrivals, const Straggler& straggler,
                  std::map<std::uint32_t, Latest>& meetings) {
  std::vector<double> lates, waits;
  std::vector<Period> aways;
  Nanos previous_end = straggler.compared.start;
  for (const Lateness& arrival : arrivals) {
    const Op& op = *arrival.rank_op.op;
    lates.push_back(arrival.late);
    aways.push_back({std::exchange(previous_end, op.end()), op.arrival});
    waits.push_back(time_within(straggler.in_nccl, aways.back()));
  }
  lates = beyond_usual(arrivals, std::move(lates));
  waits = beyond_usual(arrivals, std::move(waits));
  for (std::size_t index = 0; index < arrivals.size(); ++index) {
    const CommMember* member = arrivals[index].rank_op.member;
    const double late = lates[index], own = late - std::max(waits[index], 0.0);
    if (late <= 0) continue;
    Latest& latest = meetings[arrivals[index].meeting];
    if (latest.member && latest.member->node != member->node)
      latest.runner_up = std::max(latest.runner_up, std::min(latest.late, late));
    if (late > latest.late) std::tie(latest.member, latest.late) = std::pair(member, late);
    if (own > latest.own)
      std::tie(latest.cause, latest.own, latest.cause_away) = std::tuple(member, own, aways[index]);
  }
}

struct Pauses {
  std::vector<double> lates;
  std::vector<MovingStraggler::Pause> each;
  std::map<const Rank*, double> caused, suffered;  // nanoseconds
  std::size_t meetings = 0, sharp = 0;
  double total = 0, in_worst_comm = 0;
  const Comm* worst_comm = nullptr;

  void add(const Comm& comm, const Timing& timing) {
    std::map<std::uint32_t, Latest> in_comm;
    std::size_t most_arrivals = 0;
    for (const CommMember* member : comm.members) {
      const std::vector<Lateness>& arrivals = timing.lateness.at(member).to_meetings;
      most_arrivals = std::max(most_arrivals, arrivals.size());
      if (const Straggler* straggler = timing.stragglers.of(*member->owner))
        add_arrivals(arrivals, *straggler, in_comm);
    }
    meetings += most_arrivals;
    double waited = 0;
    for (const auto& [number, latest] : in_comm) {
      if (latest.late >= threshold::kLeastPause) waited += latest.late;
      if (latest.own < threshold::kLeastPause) continue;
      lates.push_back(latest.own);
      each.push_back({latest.cause->owner->number, latest.cause_away, latest.own});
      // Which rank of a node is last may be chance.
      const bool is_of_node = latest.cause->siblings().size() < comm.members.size();
      caused[(is_of_node ? latest.cause->siblings().front() : latest.cause)->owner] += latest.own;
      total += latest.own;
      sharp += latest.runner_up < latest.late * threshold::kSharpPausePart;
    }
    // One pause shows in each communicator that it is passed on to, so they do not add up.
    for (const CommMember* member : comm.members)
      suffered[member->owner] = std::max(suffered[member->owner], waited);
    if (waited > in_worst_comm) std::tie(worst_comm, in_worst_comm) = std::pair(&comm, waited);
  }

  // A stop is listed for each rank that may have made it.
  void add(const std::map<const Rank*, Stops>& stops) {
    std::set<Nanos> counted;
    for (const auto& [rank, own] : stops) {
      for (const auto& [end, stop] : own) {
        if (!counted.insert(end).second) continue;
        const auto length = static_cast<double>(stop.period.length());
        lates.push_back(length);
        each.push_back({rank->number, stop.period, length});
        caused[rank] += length;
        total += length;
        worst_comm = stop.comm;
      }
    }
  }

  bool are_of_one_rank() const {
    const double even = 1.0 / static_cast<double>(caused.size());
    const double most =
        std::ranges::max_element(caused, {}, [](const auto& entry) { return entry.second; })->second;
    return most >= total * std::min(even + (1 - even) * threshold::kMostPartOfOneRank, 1.0);
  }
};

// Where ranks are late by turns, one has the worst luck, over the run or for a while.
bool may_be_unlucky(const Finding& finding, const Pauses& pauses, const StepNoise& noise) {
  const auto* imbalance = finding.as<Imbalance>();
  // A stage is a mean of its replicas, and is compared with another.
  const double luck = noise.over_run * (imbalance ? std::sqrt(2.0 / imbalance->replicas) : 1);
  if (finding.cost_ns < threshold::kDeviationsAmidPauses * luck) return true;
  if (imbalance) return false;
  double own = 0;
  for (const auto& [rank, caused] : pauses.caused)
    if (std::ranges::count(finding.suspects, rank->number) > 0) own += caused;
  const bool takes_its_turns =
      own >= finding.cost_ns / 2 && own < pauses.total * threshold::kPartOfRankAmongMany;
  return takes_its_turns || finding.as<LateRank>()->deviations < threshold::kDeviationsAmidPauses ||
         finding.cost_share < threshold::kLeastCost;
}

// What summaries keep of a busy job is too little for pauses that are long and rare.
void find_moving_stops(const Job& job, const Timing& timing, std::size_t meetings, Verdict& verdict) {
  Pauses pauses;
  pauses.add(stops_in(job, timing));
  if (pauses.lates.size() < threshold::kLeastArrivals || pauses.are_of_one_rank()) return;
  const Rank& witness = job.ranks.front();
  const double cost = std::min(pauses.total / span_for_stops(witness, timing), 1.0);
  if (cost < threshold::kLeastCost) return;
  verdict.add(Finding{.comm = named(*pauses.worst_comm),
                      .cost_share = cost,
                      .cost_ns = pauses.total,
                      .period = {witness.process->watched.front().start, witness.process->watched.back().end},
                      .details = MovingStraggler{pauses.lates.size(), std::max(meetings, pauses.lates.size()),
                                                 pauses.caused.size(), percentile(pauses.lates, 50), true,
                                                 std::move(pauses.each)}});
}

}  // namespace

// Other faults also leave ranks out of step, so it is looked for only where there is none.
void find_moving_straggler(const Job& job, const Timing& timing, Verdict& verdict) {
  const auto is_of_lateness = [](const Finding& one) { return one.as<LateRank>() || one.as<Imbalance>(); };
  if (job.is_sampled() || !std::ranges::all_of(verdict.findings, is_of_lateness)) return;
  Pauses pauses;
  for (const Comm& comm : job.comms) pauses.add(comm, timing);
  if (pauses.lates.size() < threshold::kLeastEpisodeArrivals && verdict.findings.empty() && has_gaps(job)) {
    find_moving_stops(job, timing, pauses.meetings, verdict);
    if (!verdict.findings.empty()) return;
  }
  if (pauses.lates.size() < threshold::kLeastArrivals || pauses.are_of_one_rank()) return;
  const StepNoise noise = noise_in_own_time(job, timing);
  if (!std::ranges::all_of(verdict.findings,
                           [&](const Finding& one) { return may_be_unlucky(one, pauses, noise); }))
    return;

  std::vector<double> costs;
  const Straggler* witness = nullptr;
  for (const Rank& rank : job.ranks) {
    if (const Straggler* straggler = timing.stragglers.of(rank)) {
      costs.push_back(pauses.suffered[&rank] / straggler->span);
      witness = straggler;
    }
  }
  const double cost = std::min(percentile(costs, 50), 1.0);
  // A pipeline's stages also wait for each other between meetings, so there the cost is a lower bound.
  const bool is_uneven = noise.share_of_step >= threshold::kUnevenStepShare;
  if (cost < (is_uneven ? threshold::kLeastNoticed : threshold::kLeastCost)) return;
  // A busy host can give a few pauses.
  if (pauses.lates.size() < threshold::kLeastEpisodeArrivals && cost < threshold::kLeastEpisodeCost) return;
  verdict.findings.clear();
  verdict.add(Finding{.comm = named(*pauses.worst_comm),
                      .cost_share = cost,
                      .cost_ns = cost * witness->span,
                      .period = witness->compared,
                      .details = MovingStraggler{.late_ops = pauses.lates.size(),
                                                 .ops = pauses.meetings,
                                                 .late_ranks = pauses.caused.size(),
                                                 .typical_late_ns = percentile(pauses.lates, 50),
                                                 .is_sharp = 2 * pauses.sharp > pauses.lates.size(),
                                                 .pauses = std::move(pauses.each)}});
}

}  // namespace ringside::analysis
