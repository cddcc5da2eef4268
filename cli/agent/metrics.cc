#include "cli/agent/metrics.h"

#include <ctime>

namespace ringside::cli {
namespace {

// Of all series, what one user and one process may have.
constexpr std::size_t kUsersPart = 2, kProcessPart = 16;

constexpr Metric kAgentMaps{"ringside_agent_maps", kGauge, "Sample maps that the agent has open."},
    kAgentSkips{"ringside_agent_skipped_maps_total", kCounter, "Maps that it would not read."},
    kAgentRequests{"ringside_agent_map_requests_total", kCounter, "Requests for a BPF map."},
    kAgentSeries{"ringside_agent_series", kGauge, "Series that count against --max-series."},
    kAgentHomelessSamples{"ringside_agent_over_limit_samples_total", kCounter,
                          "Samples that found no room for a series."},
    kAgentHomelessProcesses{"ringside_agent_over_limit_processes", kGauge,
                            "Processes that have no room for any series."},
    kAgentUnlogged{"ringside_agent_unlogged_samples_total", kCounter,
                   "Samples that could not be written to --samples-dir."},
    kAgentCpu{"ringside_agent_cpu_seconds_total", kCounter, "The agent's CPU time."};

}  // namespace

Metrics::Metrics(const AgentOptions& options)
    : node_(label_text(options.node)),
      expiry_(options.expire),
      most_series_(options.max_series),
      budget_(most_series_, nullptr) {}

void Metrics::take(const Reading& reading) {
  if (!reading.running && reading.header.heartbeat_unix_ns < unix_now() - expiry_ &&
      !processes_.contains(reading.id))
    return;
  const std::lock_guard lock(mutex_);
  SeriesBudget& users =
      users_budgets_.try_emplace(reading.id.user, most_series_ / kUsersPart, &budget_).first->second;
  const auto process = processes_.try_emplace(reading.id, reading, most_series_ / kProcessPart, users).first;
  if (process->second.has_room()) {
    homeless_samples_ += process->second.take(reading, monotonic_now(), expiry_);
    return;
  }
  processes_.erase(process);
  homeless_samples_ += reading.batch.samples.size();
  ++homeless_in_round_;
}

void Metrics::end_round(const AgentCounts& counts) {
  const std::lock_guard lock(mutex_);
  counts_ = counts;
  homeless_processes_ = std::exchange(homeless_in_round_, 0);
  std::erase_if(processes_, [since = monotonic_now() - expiry_](const auto& entry) {
    return entry.second.last_read() < since;
  });
  std::erase_if(users_budgets_, [](const auto& entry) { return entry.second.used() == 0; });
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  const std::lock_guard lock(mutex_);
  const Nanos since = monotonic_now() - expiry_;
  Families families;
  InspectorMerger inspector(since);
  for (const auto& [id, process] : processes_) process.collect(since, families, inspector);
  inspector.collect(node_, families);

  const auto add = [&](const Metric& metric, std::uint64_t count, Labels labels = {}) {
    families.add(metric, std::move(labels), static_cast<double>(count));
  };
  constexpr std::array<const char*, Watch::kSkips> kCauses{"corrupt", "shrunk", "newer_version", "unreadable",
                                                           "over_limit"};
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause)
    add(kAgentSkips, counts_.skipped_maps[cause], {{"cause", kCauses[cause]}});
  add(kAgentMaps, counts_.maps);
  add(kAgentRequests, counts_.maps_granted, {{"result", "granted"}});
  add(kAgentRequests, counts_.maps_refused, {{"result", "refused"}});
  add(kAgentSeries, budget_.used());
  add(kAgentHomelessSamples, homeless_samples_);
  add(kAgentHomelessProcesses, homeless_processes_);
  add(kAgentUnlogged, counts_.unlogged_samples);
  families.add(kAgentCpu, {}, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  return std::move(families).take();
}

}  // namespace ringside::cli
