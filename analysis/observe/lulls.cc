// In a gap between summaries, a stop shows as a lull on every host. The host that caused it is set moving
// again by its own GPU, and all others by the network. Lulls of different hosts are matched by their clocks.
#include <algorithm>

#include "analysis/observe/sources.h"

namespace ringside::analysis {
namespace {

struct Lull {
  const Reading* reading;
  Index timeline;
  bool ends_by_gpu, is_in_wait;

  Period period() const { return {reading->start, reading->end}; }
};

Period overlap(Period one, Period other) {
  return {std::max(one.start, other.start), std::min(one.end, other.end)};
}

// The ranks of a node wait for each other unseen, so of lulls that end together the first speaks for all.
std::vector<Lull> lulls_of(const Observations& seen, const std::vector<Index>& node) {
  using enum Measure;
  std::vector<Lull> all, firsts;
  for (const Index timeline : node)
    for (const Measure measure : {kLullOfGpu, kLullOfGpuInWait, kLullInWait, kLullOfNetwork})
      for (const Reading& reading : seen.timelines[timeline].rank->process->readings_of(measure))
        all.push_back({&reading, timeline, measure == kLullOfGpu || measure == kLullOfGpuInWait,
                       measure == kLullInWait || measure == kLullOfGpuInWait});
  std::ranges::sort(all, {}, [](const Lull& lull) { return lull.reading->end; });
  for (const Lull& lull : all) {
    if (firsts.empty() || lull.reading->end - firsts.back().reading->end >= kLeastLull / 2) {
      firsts.push_back(lull);
    } else if (Lull& first = firsts.back(); !first.ends_by_gpu && !first.is_in_wait && lull.is_in_wait) {
      first = {lull.reading, lull.timeline, false, true};  // the receiver moved first, and the sender waited
    }
  }
  return firsts;
}

// The node's other ranks call again only once it has moved on.
std::vector<Index> suspects_of(const Observations& seen, const Lull& origin, Period stop) {
  const std::vector<Index>& node = seen.nodes[seen.timelines[origin.timeline].node];
  const auto spans_stop = [&](const Reading& lull) {
    return lull.end <= origin.reading->end && 2 * overlap_of({lull.start, lull.end}, stop) >= stop.length();
  };
  std::vector<Index> late;
  for (const Index timeline : node)
    if (std::ranges::any_of(seen.timelines[timeline].rank->process->readings_of(Measure::kLullOfCalls),
                            spans_stop))
      late.push_back(timeline);
  return late.size() == 1 ? late : node;
}

// With LL a GPU can pass data on before its proxy has seen it come, and so seem to be an origin too.
const Lull* only_origin_of(Period wait, const std::multimap<Nanos, Lull>& origins) {
  const Lull* origin = nullptr;
  for (auto own = origins.lower_bound(wait.start + wait.length() / 2);
       own != origins.end() && own->first < wait.end + kLeastLull; ++own) {
    if (2 * overlap_of(own->second.period(), wait) < wait.length()) continue;
    if (origin) return nullptr;
    origin = &own->second;
  }
  return origin;
}

}  // namespace

void add_unrecorded_stops(Observations& seen) {
  const Process& witness = *seen.timelines[seen.witness].rank->process;
  seen.unrecorded_ns = time_within(witness.watched, kAlways) - time_within(witness.traced, kAlways);
  std::multimap<Nanos, Lull> origins;
  std::vector<Lull> waits;
  for (const std::vector<Index>& node : seen.nodes) {
    for (const Lull& lull : lulls_of(seen, node)) {
      if (lull.ends_by_gpu) origins.emplace(lull.reading->end, lull);
      if (!lull.ends_by_gpu && lull.is_in_wait) waits.push_back(lull);
    }
  }
  std::map<std::pair<Nanos, Index>, UnrecordedStop> stops;
  for (const Lull& wait : waits) {
    const Lull* origin = only_origin_of(wait.period(), origins);
    const Comm* comm = seen.job->comm(wait.reading->amount);
    if (!origin || !comm) continue;
    const Period stop = overlap(origin->period(), wait.period());
    UnrecordedStop& kept = stops[{origin->reading->end, origin->timeline}];
    if (stop.length() > kept.period.length())
      kept = {suspects_of(seen, *origin, stop), stop, comm, wait.reading->name, wait.reading->count};
  }
  for (auto& [origin, stop] : stops)
    if (stop.comm && holds(witness.watched, stop.period) && !witness.has_traced(stop.period))
      seen.unrecorded_stops.push_back(std::move(stop));
}

}  // namespace ringside::analysis
