#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

using StragglersByRank = std::unordered_map<const Rank*, const Straggler*>;

// The last rank to come to one collective.
struct Latest {
  const Rank* rank = nullptr;
  double late = 0, runner_up = 0;
};

// A pipeline's stages differ in every step, so what is usual for a rank at that call does not count. Nor does
// time in which it waited elsewhere.
void add_arrivals(const std::vector<Lateness>& arrivals, const Straggler& straggler,
                  std::map<OpKey, Latest>& collectives) {
  std::map<const Shape*, std::vector<double>> by_call;
  for (const Lateness& arrival : arrivals) by_call[arrival.rank_op.op->shape].push_back(arrival.late);
  std::map<const Shape*, double> usual;
  for (auto& [shape, lates] : by_call) usual[shape] = std::max(percentile(lates, 50), 0.0);
  for (const Lateness& arrival : arrivals) {
    const auto [member, op] = arrival.rank_op;
    Latest& latest = collectives[op->key()];
    double late = arrival.late - usual[op->shape];
    if (late >= threshold::kLeastPause) {
      const Period delay{op->arrival - static_cast<Nanos>(late), op->arrival};
      const auto first = std::ranges::upper_bound(straggler.in_nccl, delay.start, {}, &Period::end),
                 last = std::ranges::lower_bound(straggler.in_nccl, delay.end, {}, &Period::start);
      late -= time_within({first, std::max(first, last)}, delay);
    }
    if (op->shape->of_node && member != member->siblings().front()) continue;  // a node counts once
    latest.runner_up = std::max(latest.runner_up, std::min(latest.late, late));
    if (late > latest.late) std::tie(latest.rank, latest.late) = std::pair(member->owner, late);
  }
}

struct Pauses {
  std::vector<double> lates;
  std::map<const Rank*, double> caused, suffered;  // nanoseconds
  std::size_t collectives = 0, sharp = 0;
  double total = 0, in_worst_comm = 0;
  const Comm* worst_comm = nullptr;

  void add(const Comm& comm, const StragglersByRank& stragglers) {
    std::map<OpKey, Latest> in_comm;
    for (const auto& [member, arrivals] : lateness_in_collectives(comm))
      if (stragglers.contains(member->owner)) add_arrivals(arrivals, *stragglers.at(member->owner), in_comm);
    collectives += in_comm.size();
    double sum = 0;
    for (const auto& [key, latest] : in_comm) {
      if (latest.late < threshold::kLeastPause) continue;
      lates.push_back(latest.late);
      caused[latest.rank] += latest.late;
      sharp += latest.runner_up < latest.late * threshold::kSharpPausePart;
      sum += latest.late;
    }
    total += sum;
    for (const CommMember* member : comm.members) suffered[member->owner] += sum;
    if (sum > in_worst_comm) std::tie(worst_comm, in_worst_comm) = std::pair(&comm, sum);
  }
};

}  // namespace

// Other faults also leave ranks out of step, so it is looked for only where there is none.
void find_moving_straggler(const Job& job, const Stragglers& stragglers, Verdict& verdict) {
  if (job.is_sampled() || !verdict.findings.empty()) return;
  const StragglersByRank by_rank = stragglers.by_rank();
  Pauses pauses;
  for (const Comm& comm : job.comms) pauses.add(comm, by_rank);
  const auto stands_out = [&](const auto& entry) {
    return entry.second > pauses.total * threshold::kMostPartOfOneRank;
  };
  if (pauses.lates.size() < threshold::kLeastArrivals || std::ranges::any_of(pauses.caused, stands_out))
    return;

  std::vector<double> costs;
  costs.reserve(by_rank.size());
  for (const auto& [rank, straggler] : by_rank) costs.push_back(pauses.suffered[rank] / straggler->span);
  const double cost = std::min(percentile(costs, 50), 1.0);
  if (cost < threshold::kLeastCost) return;
  const Straggler& witness = *by_rank.at(pauses.caused.begin()->first);
  verdict.add(Finding{.comm = named(*pauses.worst_comm),
                      .cost_share = cost,
                      .cost_ns = cost * witness.span,
                      .period = witness.compared,
                      .details = MovingStraggler{.late_ops = pauses.lates.size(),
                                                 .ops = pauses.collectives,
                                                 .late_ranks = pauses.caused.size(),
                                                 .typical_late_ns = percentile(pauses.lates, 50),
                                                 .is_sharp = 2 * pauses.sharp > pauses.lates.size()}});
}

}  // namespace ringside::analysis
