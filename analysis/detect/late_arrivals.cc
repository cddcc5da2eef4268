// What a user can check in a trace of a late rank: the operations that it comes late to, and who passes that
// on.
#include <unordered_map>

#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "analysis/observe/lateness.h"

namespace ringside::analysis {
namespace {

using Totals = std::unordered_map<const CommMember*, double>;  // of lateness

// Those that are late where they met a suspect, or where they met such a victim.
std::vector<int> victims_of(const Finding& finding, const Job& job, const Totals& totals) {
  const auto is_late = [&](const CommMember* member) {
    return totals.contains(member) &&
           totals.at(member) >= threshold::kLeastCost * time_within(member->owner->process->traced, kAlways);
  };
  std::vector<const Rank*> found;
  for (const Rank& rank : job.ranks)
    if (std::ranges::binary_search(finding.suspects, rank.number)) found.push_back(&rank);
  std::set<int> victims;
  std::set<const Comm*> visited;
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const CommMember* late : found[next]->members) {
      if (!is_late(late) || !visited.insert(late->communicator).second) continue;
      for (const CommMember* member : late->communicator->members)
        if (const Rank* rank = member->owner; !std::ranges::binary_search(finding.suspects, rank->number) &&
                                              std::ranges::any_of(rank->members, is_late) &&
                                              victims.insert(rank->number).second)
          found.push_back(rank);
    }
  }
  return {victims.begin(), victims.end()};
}

// In the communicator and function with the most. Even a healthy pipeline is late in its sends, so those come
// last.
void describe(std::vector<Lateness> arrivals, const Job& job, Finding& finding) {
  const auto series_of = [](const Lateness& one) {
    return std::pair(one.rank_op.member, one.rank_op.op->shape->function);
  };
  std::map<std::pair<const CommMember*, Name>, double> totals;
  for (const Lateness& one : arrivals)
    totals[series_of(one)] += static_cast<double>(one.late) * one.rank_op.op->shape->weight;
  if (totals.empty()) return;
  const auto worst = *std::ranges::max_element(totals, {}, [&](const auto& entry) {
    return std::pair(involves_all(entry.first.second) && entry.second >= finding.cost_ns / 4, entry.second);
  });
  std::erase_if(arrivals, [&](const Lateness& one) { return series_of(one) != worst.first; });
  std::ranges::sort(arrivals, std::greater(), &Lateness::late);
  // A typical late arrival is the least of those that make up half of the lateness. Far smaller ones are
  // jitter.
  auto typical = arrivals.begin();
  for (double sum = 0; typical + 1 != arrivals.end(); ++typical)
    if ((sum += static_cast<double>(typical->late) * typical->rank_op.op->shape->weight) >= worst.second / 2)
      break;
  const auto count = std::max<std::size_t>(
      std::ranges::count_if(arrivals, [&](const Lateness& one) { return one.late >= typical->late / 4; }), 1);
  if (arrivals[count / 2].late <= 0) return;
  finding.comm = named(*worst.first.first->communicator);
  std::get<LateRank>(finding.details).arrivals = {std::string(job.names[worst.first.second]), count,
                                                  arrivals.size(), arrivals[count / 2].late};
}

// Each by its own host's clock.
std::vector<Period> times_of_stops(const Observations& seen, const Excess& excess) {
  std::vector<Period> periods;
  for (const auto& [index, length] : excess.stops) periods.push_back(seen.period_before(index, length));
  for (const UnrecordedStop& stop : seen.unrecorded_stops) periods.push_back(stop.period);
  return united(std::move(periods));
}

}  // namespace

void describe_lateness(const Graph& graph, const Excess& excess, std::vector<Finding>& findings) {
  const Job& job = *graph.seen.job;
  std::unordered_map<int, const Finding*> by_suspect;
  for (const Finding& finding : findings)
    if (const auto* late = finding.as<LateRank>(); late && late->part != LateRank::Part::kStarved)
      for (const int suspect : finding.suspects) by_suspect[suspect] = &finding;
  if (by_suspect.empty()) return;
  // A stop is a fault of its own.
  const auto follows_stop = [stops = times_of_stops(graph.seen, excess)](const Lateness& one) {
    const Nanos arrival = one.rank_op.op->arrival;
    return one.late >= threshold::kLeastStop &&
           time_within(stops, {arrival - static_cast<Nanos>(one.late), arrival}) > one.late / 2;
  };
  Totals totals;
  std::map<const Finding*, std::vector<Lateness>> arrivals;
  for (const Comm& comm : job.comms) {
    for_each_lateness(comm, [&](const Lateness& one) {
      if (follows_stop(one)) return;
      totals[one.rank_op.member] += static_cast<double>(one.late) * one.rank_op.op->shape->weight;
      if (const auto found = by_suspect.find(one.rank_op.member->owner->number);
          found != by_suspect.end() && found->second->period.contains(one.rank_op.op->end()))
        arrivals[found->second].push_back(one);
    });
  }
  for (Finding& finding : findings) {
    if (!arrivals.contains(&finding)) continue;
    describe(std::move(arrivals[&finding]), job, finding);
    std::get<LateRank>(finding.details).victims = victims_of(finding, job, totals);
  }
}

}  // namespace ringside::analysis
