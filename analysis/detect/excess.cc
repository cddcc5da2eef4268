#include "analysis/detect/excess.h"

#include <numeric>

#include "analysis/detect/thresholds.h"
#include "analysis/graph/best_stretch.h"
#include "analysis/graph/slow_hosts.h"
#include "common/base/mean.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

using Rows = std::vector<std::vector<float>>;

std::vector<float> seen_in(const std::vector<float>& row) {
  return filtered(row, [](float value) { return !std::isnan(value); });
}

// What a row is always late by is no noise.
float steady_excess(const std::vector<float>& row) {
  std::vector<float> values = seen_in(row);
  return values.empty() ? 0 : std::max(percentile(values, 50), 0.0F);
}

// A fault that comes and goes adds to the values above the median, and a few steps are cut short by a gap.
double variance_below(std::vector<double> values) {
  const double median = percentile(values, 50);
  for (double& value : values) value = 2 * std::pow(std::min(value - median, 0.0), 2);
  const double most = 4 * percentile(values, 80);
  for (double& square : values) square = std::min(square, most);
  return mean_of(values);
}

// A steady fault adds nothing to this measure of a variance. NaN unless both steps are seen.
double half_square_of_change(const std::vector<float>& row, Index step) {
  return step == 0 ? NAN : std::pow(row[step] - row[step - 1], 2) / 2;
}

Rows rows_of(const Graph& graph) {
  Rows rows(graph.seen.timelines.size(), std::vector<float>(graph.steps.size(), NAN));
  for (Index index = 0; index < graph.edges.size(); ++index) {
    const Edge& edge = graph.edges[index];
    if (edge.step == kNoIndex || !edge.is_compared()) continue;
    float& sum = rows[graph.seen.kernels[index].timeline][edge.step];
    sum = (std::isnan(sum) ? 0 : sum) + static_cast<float>(edge.excess());
  }
  return rows;
}

double least_stop_in(const Graph& graph, const Rows& rows) {
  std::vector<float> worst(std::max<std::size_t>(graph.steps.size(), 1));
  for (const std::vector<float>& row : rows) {
    const float steady = steady_excess(row);
    for (std::size_t step = 0; step < row.size(); ++step)
      worst[step] = std::fmax(worst[step], row[step] - steady);
  }
  return std::max<double>(threshold::kLeastStop, threshold::kStopRatio * percentile(worst, 80));
}

// A host that runs ahead hides up to a step of its lateness, which shows whole after each wait for its GPU.
double least_stop_of(std::vector<float> row, double step_ns) {
  for (float& value : row) value = std::isnan(value) ? 0 : value;
  const double late = row.empty() ? 0 : percentile(row, 80);
  const double hidden = late >= threshold::kLeastCost * step_ns ? step_ns : 0;
  return std::max(threshold::kStopRatio * late, std::min(hidden, kShownOfLongStop));
}

// A rank with no like is held against its own other steps.
std::vector<Stop> stops_of(const Graph& graph, Index timeline, double least) {
  std::vector<Stop> stops;
  std::set<Index> steps, late_steps;  // with a stop; and those that go on from one with half as much
  for_each_edge(graph, timeline, graph.whole_run(), [&](Index index, const Edge& edge) {
    const double delay = edge.is_compared() ? edge.excess() : edge.work - graph.typical_work[edge.site];
    if (edge.sight != Edge::Sight::kSeen) return;
    if (delay >= (late_steps.contains(edge.step - 1) ? least / 2 : least)) late_steps.insert(edge.step);
    if (delay >= least) stops.push_back({index, delay});
  });
  // In step after step, it is simply late.
  for (const Stop& stop : stops) steps.insert(graph.edges[stop.kernel].step);
  const auto in_a_row =
      std::ranges::count_if(late_steps, [&](Index step) { return late_steps.contains(step + 1); });
  if (in_a_row + 1 >= std::ptrdiff_t{threshold::kLeastEpisodeSteps} ||
      !are_few(steps.size(), graph.steps.size()))
    return {};
  // So it is if its host always takes that long. Two such stops are too few to show a late rank.
  if (steps.size() <= 2) return stops;
  auto usual = hidden_host_delays(graph, timeline, {*steps.begin(), *steps.rbegin()});
  return filtered(stops, [&](const Stop& stop) {
    return usual[graph.seen.kernels[stop.kernel].signature] < threshold::kEpisodePart * stop.length;
  });
}

// Where most ranks stop together, as for a checkpoint that all of them write, none is at fault.
void drop_common_stops(const Graph& graph, std::vector<Stop>& stops) {
  std::map<Index, std::set<Index>> nodes_by_step;
  for (const Stop& stop : stops)
    nodes_by_step[graph.edges[stop.kernel].step].insert(
        graph.seen.timelines[graph.seen.kernels[stop.kernel].timeline].node);
  std::erase_if(stops, [&](const Stop& stop) {
    const Edge& edge = graph.edges[stop.kernel];
    return !edge.is_compared() && 2 * nodes_by_step[edge.step].size() > graph.seen.nodes.size();
  });
}

}  // namespace

bool is_episode(std::size_t steps, std::size_t in_run) {
  return steps >= std::clamp(in_run / 4, threshold::kLeastSteps, threshold::kLeastEpisodeSteps) &&
         in_run - steps >= threshold::kLeastSteps;
}

bool are_few(std::size_t steps, std::size_t in_run) { return steps <= std::max<std::size_t>(in_run / 5, 2); }

// Chance is how late the others are, beyond what they always are.
ExcessTable::ExcessTable(const Graph& graph, std::vector<std::vector<float>> rows, std::vector<Owner> owners)
    : graph_(graph), rows_(std::move(rows)), owners_(std::move(owners)), changes_(graph.steps.size()) {
  std::map<Owner, double> means;
  std::vector<double> spreads;
  for (Index row = 0; row < rows_.size(); ++row) {
    std::vector<float> values = seen_in(rows_[row]);
    const double steady = steady_excess(rows_[row]);
    for (Noise* noise : {&noise_[owners_[row]], &noise_of_stage_[owners_[row].first], &all_noise_}) {
      for (const double value : values) noise->squares += 2 * std::pow(std::max(value - steady, 0.0), 2);
      noise->count += static_cast<double>(values.size());
    }
    for (Index step = 0; step < changes_.size(); ++step)
      if (const double square = half_square_of_change(rows_[row], step); !std::isnan(square))
        changes_[step] = {changes_[step].squares + square, changes_[step].count + 1};
    if (values.empty()) continue;
    means[owners_[row]] = mean_of(values);
    spreads.push_back(percentile(values, 75) - percentile(values, 25));
  }
  // Where ranks pause by turns, each has some excess.
  owners_seen_ = means.size();
  if (owners_seen_ <= 2) return;
  usual_ = std::max(percentile(values_of(std::move(means)), 50), 0.0);
  if (owners_seen_ > 3) usual_spread_ = percentile(spreads, 50);  // of three, two are held against the latest
}

double ExcessTable::variance_beside(Index row, std::span<const Index> steps) const {
  Noise noise;
  for (const Index step : steps.subspan(1))
    if (const double own = half_square_of_change(rows_[row], step); !std::isnan(own))
      noise = {noise.squares + changes_[step].squares - own, noise.count + changes_[step].count - 1};
  return noise.squares / std::max(noise.count, 1.0);
}

double ExcessTable::chance_beside(Index row, double choices, double own_variance) const {
  const Noise &own = noise_.at(owners_[row]), &like = noise_of_stage_.at(owners_[row].first);
  const double count = std::max(all_noise_.count - own.count, 1.0);
  // A normal distribution's tail, to within a tenth of a deviation; and Student's correction for a few steps.
  const double squared =
      2 * std::log(choices * static_cast<double>(noise_.size()) / threshold::kChanceOfError / 8);
  const double deviations = std::sqrt(squared) * (1 + (squared + 1) / (2 * count));
  const double of_like = (like.squares - own.squares) / std::max(like.count - own.count, 1.0);
  return deviations *
         std::sqrt(std::max({(all_noise_.squares - own.squares) / count, of_like, own_variance}));
}

std::optional<ExcessTable::Lateness> ExcessTable::lateness_of(Index row) const {
  std::vector<float> sorted = seen_in(rows_[row]);
  if (sorted.size() < threshold::kLeastSteps) return std::nullopt;
  // Any host has a hiccup now and then, so the two worst steps count as the third does.
  std::ranges::nth_element(sorted, sorted.end() - 3);
  const double most = sorted.end()[-3];
  std::vector<Index> steps;
  for (Index step = 0; step < rows_[row].size(); ++step)
    if (!std::isnan(rows_[row][step])) steps.push_back(step);
  const auto excess = [&](Index step) { return std::min<double>(rows_[row][step], most) - usual_; };
  const auto lateness_in = [&](std::span<const Index> part) {
    Lateness lateness{{part.front(), part.back() + 1}, 0, static_cast<double>(part.size())};
    for (const Index step : part) lateness.total += excess(step);
    for (const Index step : part) lateness.hiccups += std::max(rows_[row][step] - most, 0.0);
    // The others may vary more in an episode than in the run.
    double variance = part.size() < steps.size() ? variance_beside(row, part) : 0;
    // Of two, one's luck also hides the other's noise.
    if (owners_seen_ <= 2) variance = variance_below(transformed(part, excess));
    // The shorter a part is, the more of them there are to choose from.
    const double choices = std::pow(static_cast<double>(steps.size()) / lateness.steps, 2);
    lateness.is_beyond_chance =
        lateness.total > chance_beside(row, choices, variance) * std::sqrt(lateness.steps);
    return lateness;
  };
  // A first search finds roughly where an episode is, and so how late the rank is there. The second finds the
  // edges.
  const auto rough = best_stretch(std::span<const Index>(steps), [&](Index step) {
    return excess(step) - threshold::kLeastCost / 2 * graph_.steps[step].length();
  });
  const double half = lateness_in(rough).total / static_cast<double>(rough.size()) / 2;
  const Lateness run = lateness_in(steps),
                 episode = lateness_in(best_stretch(rough, [&](Index step) { return excess(step) - half; }));
  // A host that runs ahead shows all of its lateness only in the odd steps in which it waits for its GPU.
  double outside = 0, inside = 0;
  for (const Index step : steps)
    if (graph_.steps[step].is_usual) (episode.stretch.contains(step) ? inside : outside) += excess(step);
  const bool is_most = (episode.total >= threshold::kEpisodePart * run.total &&
                        inside >= threshold::kEpisodePart * (inside + outside)) ||
                       run.total < threshold::kLeastCost / 2 * graph_.time_in(steps);
  if (!episode.is_beyond_chance || !is_most ||
      !is_episode(static_cast<std::size_t>(episode.steps), steps.size()))
    return run;
  // Amid noise, a fault that is always there has a worst stretch too.
  std::vector<double> changes = transformed(steps, excess);
  std::adjacent_difference(changes.begin(), changes.end(), changes.begin());
  const double rest = run.steps - episode.steps, error = std::sqrt(1 / episode.steps + 1 / rest);
  const double rise = episode.total / episode.steps - (run.total - episode.total) / rest;
  if (rise > error * chance_beside(row, run.steps, variance_below(changes) / 2)) return episode;
  return Lateness{run.stretch, run.total, run.steps, run.hiccups, /*is_beyond_chance=*/true};
}

double ExcessTable::margin() const {
  std::vector<double> deviations;
  for (Index row = 0; row < rows_.size(); ++row) deviations.push_back(chance_beside(row, 1, 0));
  const double run_ns = std::max(graph_.run_ns(), 1.0);
  return percentile(deviations, 50) * std::sqrt(static_cast<double>(graph_.steps.size())) / run_ns;
}

double Excess::stop_before(Index kernel) const {
  const auto stop = std::ranges::lower_bound(stops, kernel, {}, &Stop::kernel);
  return stop != stops.end() && stop->kernel == kernel ? stop->length : 0;
}

Excess excess_in(const Graph& graph) {
  Rows rows = rows_of(graph);
  const double least_stop = least_stop_in(graph, rows);
  std::vector<double> lengths{0};
  for (const Step& step : graph.steps) lengths.push_back(step.is_usual ? step.length() : 0);
  const double step_ns = percentile(lengths, 80);
  std::vector<Stop> stops;
  std::vector<ExcessTable::Owner> owners;
  for (Index timeline = 0; timeline < rows.size(); ++timeline) {
    const double least = std::max(least_stop, least_stop_of(rows[timeline], step_ns));
    std::ranges::copy(stops_of(graph, timeline, least), std::back_inserter(stops));
    owners.emplace_back(graph.seen.timelines[timeline].stage, graph.seen.timelines[timeline].node);
  }
  drop_common_stops(graph, stops);
  for (const Stop& stop : stops)
    if (const Edge& edge = graph.edges[stop.kernel]; edge.is_compared())
      rows[graph.seen.kernels[stop.kernel].timeline][edge.step] -= static_cast<float>(stop.length);
  std::vector<Comparison> links = compare_links(graph.seen, graph.period());
  hold_against_typical(links, threshold::kSlowLinkRatio, threshold::kBeyondNoise * graph.run_ns());
  return {least_stop, std::move(stops), std::move(links), {graph, std::move(rows), std::move(owners)}};
}

}  // namespace ringside::analysis
