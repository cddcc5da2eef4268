#include "analysis/detect/stops.h"

#include <algorithm>

#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

Period longest_time_outside(const std::vector<Period>& in_nccl, Period bounds) {
  Period longest{};
  auto next = std::ranges::lower_bound(in_nccl, bounds.start, {}, &Period::start);
  for (Nanos from = bounds.start; next != in_nccl.end() && next->start <= bounds.end; from = (next++)->end) {
    if (next != in_nccl.begin()) from = std::max(from, std::prev(next)->end);
    if (next->start - from > longest.length()) longest = {from, next->start};
  }
  return longest;
}

double typical_interval(const std::vector<Lateness>& arrivals) {
  std::vector<double> intervals;
  for (std::size_t index = 1; index < arrivals.size(); ++index)
    intervals.push_back(
        static_cast<double>(arrivals[index].rank_op.op->end() - arrivals[index - 1].rank_op.op->end()));
  return percentile(intervals, 50);
}

double least_stop(const std::vector<Lateness>& arrivals) {
  if (arrivals.size() < threshold::kLeastArrivals) return kForever;
  return std::max<double>(threshold::kLeastStop, threshold::kStopTimesInterval * typical_interval(arrivals));
}

bool are_few(std::size_t stops, double arrivals) {
  return static_cast<double>(stops) <=
         std::max<double>(threshold::kLeastStops, threshold::kMostStopsPart * arrivals);
}

// A rank that only waited for the one that stopped is as late, but spent that time in NCCL.
void add_stops(const std::vector<Lateness>& arrivals, const Straggler& straggler, const Job& job,
               Stops& stops) {
  const double least = least_stop(arrivals);
  Stops found;
  for (std::size_t index = 1; index < arrivals.size(); ++index) {
    const auto [member, op] = arrivals[index].rank_op;
    const double late = arrivals[index].late;
    const Period between{arrivals[index - 1].rank_op.op->end(), op->arrival};
    if (late < least || !straggler.rank->process->has_traced(between)) continue;
    const Period outside = longest_time_outside(straggler.in_nccl, between);
    const Nanos stopped = std::min(outside.length(), static_cast<Nanos>(late));
    if (static_cast<double>(stopped) >= late / 2)
      found[outside.end] = {{outside.end - stopped, outside.end}, named(*op, job), member->communicator};
  }
  if (are_few(found.size(), static_cast<double>(arrivals.size()))) stops.merge(found);
}

using Node = std::vector<const Rank*>;

struct Lull {
  const Reading* reading;
  const Rank* rank;
  bool ends_by_gpu, is_in_wait;

  Period period() const { return {reading->start, reading->end}; }
};

Period overlap(Period one, Period other) {
  return {std::max(one.start, other.start), std::min(one.end, other.end)};
}

// The ranks of a node wait for each other unseen, so of lulls that end together the first speaks for all.
std::vector<Lull> lulls_of(const Node& node) {
  std::vector<Lull> all, firsts;
  for (const Rank* rank : node)
    for (const Measure measure :
         {Measure::kLullOfGpu, Measure::kLullOfGpuInWait, Measure::kLullInWait, Measure::kLullOfNetwork})
      for (const Reading& reading : rank->process->readings_of(measure))
        all.push_back({&reading, rank, measure == Measure::kLullOfGpu || measure == Measure::kLullOfGpuInWait,
                       measure == Measure::kLullInWait || measure == Measure::kLullOfGpuInWait});
  std::ranges::sort(all, {}, [](const Lull& lull) { return lull.reading->end; });
  for (const Lull& lull : all) {
    if (firsts.empty() || lull.reading->end - firsts.back().reading->end >= kLeastLull / 2) {
      firsts.push_back(lull);
    } else if (Lull& first = firsts.back(); !first.ends_by_gpu && !first.is_in_wait && lull.is_in_wait) {
      first = {lull.reading, lull.rank, false,
               true};  // the receiver moved first, and the sender knows that it waited
    }
  }
  return firsts;
}

// The others call again only once the node has moved on.
const Rank* late_caller_in(const Node& node, Period stop, Nanos moved_at) {
  std::vector<const Rank*> late;
  for (const Rank* rank : node)
    if (std::ranges::any_of(rank->process->readings_of(Measure::kLullOfCalls), [&](const Reading& lull) {
          return lull.end <= moved_at && 2 * overlap({lull.start, lull.end}, stop).length() >= stop.length();
        }))
      late.push_back(rank);
  return late.size() == 1 ? late.front() : nullptr;
}

// Lulls of different hosts are matched by their clocks, as gaps are.
class StopsInGaps {
 public:
  StopsInGaps(const Job& job, const Timing& timing) : timing_(timing) {
    std::set<const Rank*> placed;
    for (const Rank& rank : job.ranks) {
      if (placed.contains(&rank)) continue;
      const Node& node = nodes_.emplace_back(hidden_with(rank));
      placed.insert(node.begin(), node.end());
      for (const Lull& lull : lulls_of(node)) {
        if (lull.ends_by_gpu) own_.emplace(lull.reading->end, std::pair(lull, &node));
        if (!lull.ends_by_gpu && lull.is_in_wait) waits_.push_back(lull);
      }
    }
  }

  void add_to(std::map<const Rank*, Stops>& stops) {
    std::map<std::pair<const Node*, const Comm*>, Stops> found;
    for (const Lull& wait : waits_) {
      const auto member = std::ranges::find(wait.rank->members, wait.reading->amount, &CommMember::comm);
      if (member == wait.rank->members.end()) continue;
      const auto [origin, node] = only_origin_of(wait.period());
      if (!node) continue;
      const Period stop = overlap(origin.period(), wait.period());
      if (static_cast<double>(stop.length()) < pace_of(**member).least_stop) continue;
      const Comm* comm = (*member)->communicator;
      Stop& kept = found[{node, comm}][origin.reading->end];
      if (stop.length() > kept.period.length())
        kept = {stop,
                {wait.reading->name, wait.reading->count},
                comm,
                late_caller_in(*node, stop, origin.reading->end)};
    }
    for (const auto& [place, own] : found) {
      const auto [node, comm] = place;
      if (!are_few(own.size(), paces_.at(comm).arrivals)) continue;
      for (const Rank* rank : *node)
        for (const auto& [end, stop] : own) add_if_new(stop, stops[rank]);
    }
  }

 private:
  struct Pace {
    double least_stop, arrivals;  // the second with those in the gaps
  };

  const Pace& pace_of(const CommMember& member) {
    if (const auto known = paces_.find(member.communicator); known != paces_.end()) return known->second;
    const std::vector<Lateness>& arrivals = timing_.lateness.at(&member).to_meetings;
    const Process& process = *member.owner->process;
    const double parts =
        time_within(process.watched, kAlways) / std::max(time_within(process.traced, kAlways), 1.0);
    return paces_[member.communicator] = {least_stop(arrivals), parts * static_cast<double>(arrivals.size())};
  }

  // With LL a GPU can pass data on before its proxy has seen it come, and so seem to be an origin too.
  std::pair<Lull, const Node*> only_origin_of(Period wait) const {
    std::pair<Lull, const Node*> origin{};
    for (auto own = own_.lower_bound(wait.start + wait.length() / 2);
         own != own_.end() && own->first < wait.end + kLeastLull; ++own) {
      if (2 * overlap(own->second.first.period(), wait).length() < wait.length()) continue;
      if (origin.second) return {};
      origin = own->second;
    }
    return origin;
  }

  static void add_if_new(const Stop& stop, Stops& stops) {
    const auto later = stops.upper_bound(stop.period.start);
    if (later == stops.end() || later->second.period.start >= stop.period.end) {
      stops[stop.period.end] = stop;
    } else if (!later->second.caller) {
      later->second.caller = stop.caller;
    }
  }

  const Timing& timing_;
  std::deque<Node> nodes_;
  std::multimap<Nanos, std::pair<Lull, const Node*>> own_;  // by their ends
  std::vector<Lull> waits_;
  std::map<const Comm*, Pace> paces_;
};

double time_in_gaps(const Process& process) {
  return time_within(process.watched, kAlways) - time_within(process.traced, kAlways);
}

}  // namespace

bool has_gaps(const Job& job) {
  return std::ranges::any_of(
      job.processes, [](const Process& process) { return time_in_gaps(process) > threshold::kLeastStop; });
}

double span_for_stops(const Rank& rank, const Timing& timing) {
  const Straggler* straggler = timing.stragglers.of(rank);
  const double traced = straggler ? straggler->span : time_within(rank.process->traced, kAlways);
  return std::max(traced + time_in_gaps(*rank.process), 1.0);
}

std::map<const Rank*, Stops> stops_in(const Job& job, const Timing& timing) {
  std::map<const Rank*, Stops> stops;
  for (const Rank& rank : job.ranks)
    if (const Straggler* straggler = timing.stragglers.of(rank))
      for (const CommMember* member : rank.members)
        add_stops(timing.lateness.at(member).to_meetings, *straggler, job, stops[&rank]);
  if (has_gaps(job)) StopsInGaps(job, timing).add_to(stops);
  return stops;
}

}  // namespace ringside::analysis
