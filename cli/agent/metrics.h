// All that the agent serves. The agent's thread feeds it while the server's threads collect it.
#pragma once

#include <prometheus/collectable.h>

#include <mutex>
#include <set>

#include "cli/agent/history.h"
#include "cli/agent/process_metrics.h"
#include "cli/probes/probes.h"

namespace ringside::cli {

struct AgentCounts {
  std::size_t maps = 0;
  std::array<std::uint64_t, analysis::MapFollower::kSkips> skipped_maps{};
  std::uint64_t removed_maps = 0, maps_granted = 0, maps_refused = 0, unlogged_samples = 0;
  HistoryCounts history{};
  std::vector<ProbeHealth> probes{};
};

class Metrics final : public prometheus::Collectable {
 public:
  explicit Metrics(const AgentOptions& options);

  void take(const analysis::MapReading& reading, const RecentReadings& probed);
  // After each round of readings. Also lets go of the processes that have expired.
  void end_round(const AgentCounts& counts);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  struct User {
    User(std::size_t most_series, Metrics& metrics);

    SeriesBudget budget;
    // Its processes that have ended, by when each was last read. They give way when series run out.
    std::set<std::pair<Nanos, analysis::ProcessId>> ended;
  };

  void count_forwarded();
  bool forget_oldest_ended(User& user);
  bool forget_oldest_ended_of_all();

  std::string node_;
  Nanos expiry_;
  std::size_t most_series_;

  mutable std::mutex mutex_;
  SeriesBudget budget_;
  std::map<uid_t, User> users_;
  std::map<analysis::ProcessId, std::unique_ptr<ProcessMetrics>> processes_;
  // By the process that sent them. They wait for the end of the round, when their ranks' processes are known.
  std::vector<std::pair<analysis::ProcessId, ringside_sample>> forwarded_;
  AgentCounts counts_;
  Nanos round_began_ = 0;
  std::uint64_t homeless_samples_ = 0;
  std::size_t homeless_processes_ = 0, homeless_in_round_ = 0;
};

}  // namespace ringside::cli
