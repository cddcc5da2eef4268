// A rank that stops in one step, or in a few.
#include <numeric>

#include "analysis/detect/candidates.h"
#include "analysis/detect/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

struct NodeStops {
  Candidate candidate;
  std::map<Nanos, Stall::Stop> stops;  // by their ends
  std::set<Index> sites;
  std::set<Index> late_callers;
};

std::optional<std::uint32_t> training_step_at(Nanos time, const Process& process) {
  for (const CaptureHeader& capture : process.captures)
    for (const auto& [number, period] : capture.training_steps)
      if (period.start <= time && time < period.end) return number;
  return std::nullopt;
}

// Each rank of a node may show the same one.
bool add_if_new(Period period, NamedOp before, const Comm& comm, const Process& process, NodeStops& own) {
  const auto later = own.stops.upper_bound(period.start);
  if (later != own.stops.end() && later->second.period.start < period.end) return false;
  own.stops[period.end] = {period, std::move(before),
                           training_step_at(period.end - period.length() / 2, process)};
  own.candidate.finding.comm = named(comm);
  return true;
}

std::map<Index, NodeStops> stops_by_node(const Graph& graph, const Excess& excess) {
  const Observations& seen = graph.seen;
  std::map<Index, NodeStops> all;
  for (const auto& [index, length] : excess.stops) {
    const Kernel& kernel = seen.kernels[index];
    const Timeline& timeline = seen.timelines[kernel.timeline];
    NodeStops& own = all[timeline.node];
    own.candidate.mend.push_back({index, static_cast<float>(length)});
    if (!add_if_new(seen.period_before(index, length), named(*kernel.op, *seen.job),
                    *kernel.member->communicator, *timeline.rank->process, own))
      continue;
    own.candidate.steps.push_back(graph.edges[index].step);
    own.sites.insert(graph.edges[index].site);
  }
  for (const UnrecordedStop& stop : seen.unrecorded_stops) {
    const Timeline& timeline = seen.timelines[stop.timelines.front()];
    const bool is_at_start =
        graph.steps.empty() ||
        (seen.has_job_start && stop.period.start - timeline.clock_offset < graph.steps.front().period.start);
    if (is_at_start || static_cast<double>(stop.period.length()) < excess.least_stop) continue;
    NodeStops& own = all[timeline.node];
    if (!add_if_new(stop.period, {stop.function, stop.seq}, *stop.comm, *timeline.rank->process, own))
      continue;
    own.candidate.unrecorded_ns += static_cast<double>(stop.period.length());
    if (stop.timelines.size() == 1) own.late_callers.insert(stop.timelines.front());
  }
  return all;
}

bool are_alike(const std::vector<double>& distances, double within) {
  return distances.size() > 1 && std::ranges::max(distances) <= std::ranges::min(distances) * (1 + within);
}

// A period needs at least three stops. Two are enough before a call that usual steps lack, such as a barrier.
void note_pattern(const Graph& graph, const NodeStops& own, Stall& stall) {
  note_times_of_stops(stall);
  std::vector<double> calls;
  for (auto stop = stall.stops.begin() + 1; stop != stall.stops.end(); ++stop)
    calls.push_back(static_cast<double>(stop->before.seq + stop->before.replay - stop[-1].before.seq -
                                        stop[-1].before.replay));
  const std::vector<Index>& steps = own.candidate.steps;
  std::vector<double> distances;
  for (std::size_t at = 1; at < steps.size(); ++at) distances.push_back(steps[at] - steps[at - 1]);
  const bool is_planned = steps.size() > 1 && own.sites.size() == 1 &&
                          std::ranges::none_of(steps, [&](Index step) { return graph.steps[step].is_usual; });
  stall.recurs_with_steps =
      are_alike(calls, 0) || (graph.has_whole_steps && (is_planned || are_alike(distances, 0)));
}

Candidate candidate_for(const Graph& graph, Index node, NodeStops& own) {
  Candidate& candidate = own.candidate;
  std::ranges::sort(candidate.steps);
  candidate.steps.erase(std::unique(candidate.steps.begin(), candidate.steps.end()), candidate.steps.end());
  Stall stall{values_of(own.stops)};
  const auto lengths =
      transformed(stall.stops, [](const auto& stop) -> double { return stop.period.length(); });
  const double total = std::reduce(lengths.begin(), lengths.end()), longest = std::ranges::max(lengths);
  note_pattern(graph, own, stall);
  candidate.run_ns = graph.run_ns() + graph.seen.unrecorded_ns;
  for (Index step = 0; step < graph.steps.size(); ++step)
    if (!std::ranges::binary_search(candidate.steps, step)) candidate.steps_without.push_back(step);
  candidate.least_cost_ns = longest >= kShownOfLongStop ? threshold::kLongStop / 2.0
                            : stall.stops.size() > 1    ? threshold::kLeastCostAmidNoise * candidate.run_ns
                                                        : HUGE_VAL;
  const bool lulls_tell = own.late_callers.size() == 1 && candidate.unrecorded_ns >= total / 2;
  blame(graph.seen,
        lulls_tell ? std::vector{*own.late_callers.begin()} : suspects_in(graph.seen, node, total),
        candidate.finding);
  candidate.finding.period = {stall.stops.front().period.start, stall.stops.back().period.end};
  candidate.finding.details = std::move(stall);
  return std::move(candidate);
}

// Stops that are spread over many nodes are one finding, which blames none.
std::optional<Candidate> as_moving_straggler(const std::vector<Candidate>& stalls) {
  Candidate all{{}, {.comm = stalls.front().finding.comm, .period = {kForever, 0}}, 0, stalls.front().run_ns};
  MovingStraggler moving{.late_ranks = stalls.size(), .is_sharp = true};
  std::size_t most = 0;
  std::vector<double> lengths;
  for (const Candidate& stall : stalls) {
    for (const Stall::Stop& stop : stall.finding.as<Stall>()->stops)
      moving.pauses.push_back(
          {stall.finding.suspects.front(), stop.period, lengths.emplace_back(stop.period.length())});
    most = std::max(most, stall.finding.as<Stall>()->stops.size());
    all.mend.insert(all.mend.end(), stall.mend.begin(), stall.mend.end());
    all.steps.insert(all.steps.end(), stall.steps.begin(), stall.steps.end());
    all.unrecorded_ns += stall.unrecorded_ns;
    all.finding.period = {std::min(all.finding.period.start, stall.finding.period.start),
                          std::max(all.finding.period.end, stall.finding.period.end)};
  }
  all.least_cost_ns = threshold::kLeastCostAmidNoise * all.run_ns;
  if (lengths.size() < threshold::kLeastSteps || 3 * most > 2 * lengths.size() ||
      std::reduce(lengths.begin(), lengths.end()) < all.least_cost_ns)
    return std::nullopt;
  std::ranges::sort(all.steps);
  moving.late_steps = moving.steps = lengths.size();
  moving.typical_late_ns = percentile(lengths, 50);
  all.finding.details = std::move(moving);
  return all;
}

}  // namespace

void note_times_of_stops(Stall& stall) {
  constexpr double kAlike = 0.1;
  std::ranges::sort(stall.stops, {}, [](const Stall::Stop& stop) { return stop.period.start; });
  std::vector<double> times;
  stall.grows = stall.stops.size() > 2;
  for (std::size_t at = 1; at < stall.stops.size(); ++at) {
    const Period stop = stall.stops[at].period, before = stall.stops[at - 1].period;
    times.push_back(static_cast<double>(stop.start - before.start));
    stall.grows &= static_cast<double>(stop.length()) > static_cast<double>(before.length()) * (1 + kAlike);
  }
  if (stall.unlisted == 0 && are_alike(times, kAlike)) stall.every_ns = percentile(times, 50);
}

void add_stalls(const Graph& graph, const Excess& excess, Candidates& candidates) {
  std::vector<Candidate> stalls;
  const double run_ns = std::max(graph.run_ns(), 1.0);
  // A wait that comes in every step, as for a pipeline's bubble, is no stop.
  const double steps = static_cast<double>(graph.steps.size()) * (1 + graph.seen.unrecorded_ns / run_ns);
  for (auto& [node, own] : stops_by_node(graph, excess))
    if (are_few(own.stops.size(), static_cast<std::size_t>(steps)))
      stalls.push_back(candidate_for(graph, node, own));
  if (stalls.empty()) return;
  if (std::optional<Candidate> moving = as_moving_straggler(stalls)) stalls = {std::move(*moving)};
  std::ranges::move(stalls, std::back_inserter(candidates.all));
}

}  // namespace ringside::analysis
