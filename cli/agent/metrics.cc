#include "cli/agent/metrics.h"

#include <ctime>
#include <span>

#include "common/base/process.h"

namespace ringside::cli {
namespace {

// Of all series, what one user and one process may have.
constexpr std::size_t kUsersPart = 2, kProcessPart = 16;
constexpr std::size_t kMostForwardedHeld = RINGSIDE_MAP_SAMPLES;

constexpr Metric kAgentInfo{"ringside_agent_info", kGauge, "1, with the name of its machine."},
    kAgentMaps{"ringside_agent_maps", kGauge, "Sample maps that the agent has open."},
    kAgentSkips{"ringside_agent_skipped_maps_total", kCounter, "Maps that it would not read."},
    kAgentRequests{"ringside_agent_map_requests_total", kCounter, "Requests for a BPF map."},
    kAgentSeries{"ringside_agent_series", kGauge, "Series that count against --max-series."},
    kAgentHomelessSamples{"ringside_agent_over_limit_samples_total", kCounter,
                          "Samples that found no room for a series."},
    kAgentHomelessProcesses{"ringside_agent_over_limit_processes", kGauge,
                            "Processes that have no room for any series."},
    kAgentUnlogged{"ringside_agent_unlogged_samples_total", kCounter,
                   "Samples that could not be written to --samples-dir."},
    kHistoryBytes{"ringside_agent_history_bytes", kGauge, "What is in use in the history's file."},
    kHistoryErrors{"ringside_agent_history_errors_total", kCounter, "Writes of the history that failed."},
    kHistoryLosses{"ringside_agent_history_lost_summaries_total", kCounter,
                   "Summaries that were overwritten before they reached the history."},
    kHistoryLostProcesses{"ringside_agent_history_lost_processes_total", kCounter,
                          "Processes whose maps were removed before their ends reached the history."},
    kProbeState{"ringside_agent_probe_state", kGauge, "1, for how each source of reasons stands."},
    kProbeCpu{"ringside_agent_probe_cpu_seconds_total", kCounter, "The CPU time of each probe's thread."},
    kAgentCpu{"ringside_agent_cpu_seconds_total", kCounter, "The agent's CPU time."};

}  // namespace

Metrics::Metrics(const AgentOptions& options)
    : node_(label_text(options.node.empty() ? host_name() : options.node)),
      expiry_(options.expire),
      most_series_(options.max_series),
      budget_(most_series_, nullptr, [this] { return forget_oldest_ended_of_all(); }) {}

Metrics::User::User(std::size_t most_series, Metrics& metrics)
    : budget(most_series, &metrics.budget_, [this, &metrics] { return metrics.forget_oldest_ended(*this); }) {
}

bool Metrics::forget_oldest_ended(User& user) {
  if (user.ended.empty()) return false;
  processes_.erase(user.ended.extract(user.ended.begin()).value().second);
  return true;
}

bool Metrics::forget_oldest_ended_of_all() {
  User* oldest = nullptr;
  for (auto& [uid, user] : users_)
    if (!user.ended.empty() && (!oldest || *user.ended.begin() < *oldest->ended.begin())) oldest = &user;
  return oldest && forget_oldest_ended(*oldest);
}

void Metrics::take(const analysis::MapReading& reading, const RecentReadings& probed) {
  const std::lock_guard lock(mutex_);
  auto known = processes_.find(reading.id);
  const bool has_expired = !reading.is_alive() && reading.header.heartbeat_unix_ns < unix_now() - expiry_;
  if (known == processes_.end() && has_expired) return;
  User& user = users_.try_emplace(reading.id.user, most_series_ / kUsersPart, *this).first->second;
  if (known == processes_.end()) {
    // Not in place, as making room for it takes others out of the map.
    auto added = std::make_unique<ProcessMetrics>(reading, most_series_ / kProcessPart, user.budget);
    if (!added->has_room()) {
      homeless_samples_ += reading.samples.size();
      ++homeless_in_round_;
      return;
    }
    known = processes_.emplace(reading.id, std::move(added)).first;
  }
  ProcessMetrics& process = *known->second;
  user.ended.erase({process.last_read(), reading.id});  // it must not give way to itself
  homeless_samples_ += process.take(reading, monotonic_now(), expiry_);
  process.take_place(reading, probed, monotonic_now());
  if (!reading.is_alive()) user.ended.emplace(process.last_read(), reading.id);
  for (const ringside_sample& sample : reading.samples)
    if (is_forwarded_step(sample) && !reading.joined_late) forwarded_.emplace_back(reading.id, sample);
  if (forwarded_.size() >= kMostForwardedHeld) count_forwarded();
}

// A step whose rank has no map here stays with the process that sent it.
void Metrics::count_forwarded() {
  const auto place_of = [](const auto& entry) {
    return std::tuple(entry.first, entry.second.comm, entry.second.rank);
  };
  std::ranges::sort(forwarded_, {}, place_of);
  const Nanos now = monotonic_now();
  for (auto first = forwarded_.begin(); first != forwarded_.end();) {
    const auto last = std::ranges::upper_bound(first, forwarded_.end(), place_of(*first), {}, place_of);
    const std::span steps(first, last);
    auto owner = std::ranges::find_if(processes_, [&](const auto& entry) {
      return entry.first.user == first->first.user &&
             entry.second->has_rank(first->second.comm, first->second.rank);
    });
    if (owner == processes_.end()) owner = processes_.find(first->first);
    first = last;
    if (owner == processes_.end()) {
      homeless_samples_ += steps.size();
      continue;
    }
    auto& ended = users_.at(owner->first.user).ended;
    auto own_place =
        ended.extract({owner->second->last_read(), owner->first});  // it must not give way to itself
    for (const auto& [sender, step] : steps) homeless_samples_ += !owner->second->take_forwarded(step, now);
    ended.insert(std::move(own_place));
  }
  forwarded_.clear();
}

void Metrics::end_round(const AgentCounts& counts) {
  const std::lock_guard lock(mutex_);
  count_forwarded();
  counts_ = counts;
  homeless_processes_ = std::exchange(homeless_in_round_, 0);
  const Nanos now = monotonic_now();
  // One that was not read in this round has ended, or has lost its map.
  for (const auto& [id, process] : processes_)
    if (process->last_read() < round_began_) users_.at(id.user).ended.emplace(process->last_read(), id);
  for (auto& [uid, user] : users_)
    while (!user.ended.empty() && user.ended.begin()->first < now - expiry_) forget_oldest_ended(user);
  std::erase_if(users_, [](const auto& entry) { return entry.second.budget.used() == 0; });
  round_began_ = now;
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  const std::lock_guard lock(mutex_);
  const Nanos since = monotonic_now() - expiry_;
  Families families;
  InspectorMerger inspector(since);
  for (const auto& [id, process] : processes_) process->collect(since, families, inspector);
  inspector.collect(node_, families);

  const auto add = [&](const Metric& metric, std::uint64_t count, Labels labels = {}) {
    families.add(metric, std::move(labels), static_cast<double>(count));
  };
  constexpr std::array<const char*, analysis::MapFollower::kSkips> kCauses{
      "corrupt", "shrunk", "newer_version", "unreadable", "over_limit"};
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause)
    add(kAgentSkips, counts_.skipped_maps[cause], {{"cause", kCauses[cause]}});
  add(kAgentSkips, counts_.removed_maps, {{"cause", "removed"}});
  add(kAgentInfo, 1, {{"host", node_}});
  add(kAgentMaps, counts_.maps);
  add(kAgentRequests, counts_.maps_granted, {{"result", "granted"}});
  add(kAgentRequests, counts_.maps_refused, {{"result", "refused"}});
  add(kAgentSeries, budget_.used());
  add(kAgentHomelessSamples, homeless_samples_);
  add(kAgentHomelessProcesses, homeless_processes_);
  add(kAgentUnlogged, counts_.unlogged_samples);
  add(kHistoryBytes, counts_.history.bytes);
  add(kHistoryErrors, counts_.history.errors);
  add(kHistoryLosses, counts_.history.lost_summaries);
  add(kHistoryLostProcesses, counts_.history.lost_processes);
  for (const auto& [kind, state, cpu] : counts_.probes) {
    const Labels probe{{"probe", std::string(text_of(kind))}};
    add(kProbeState, 1, probe + Labels{{"state", std::string(state)}});
    families.add(kProbeCpu, probe, static_cast<double>(cpu) / kSecond);
  }
  families.add(kAgentCpu, {}, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  return std::move(families).take();
}

}  // namespace ringside::cli
