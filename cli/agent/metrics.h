// All that the agent serves. The agent's thread feeds it while the server's threads collect it.
#pragma once

#include <prometheus/collectable.h>

#include <mutex>

#include "cli/agent/process_metrics.h"
#include "cli/commands.h"

namespace ringside::cli {

struct AgentCounts {
  std::size_t maps = 0;
  std::array<std::uint64_t, Watch::kSkips> skipped_maps{};
  std::uint64_t maps_granted = 0, maps_refused = 0, unlogged_samples = 0;
};

class Metrics final : public prometheus::Collectable {
 public:
  explicit Metrics(const AgentOptions& options);

  void take(const Reading& reading);
  // After each round of readings. Also lets go of the processes that have expired.
  void end_round(const AgentCounts& counts);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  std::string node_;
  Nanos expiry_;
  std::size_t most_series_;

  mutable std::mutex mutex_;
  SeriesBudget budget_;
  std::map<uid_t, SeriesBudget> users_budgets_;
  std::map<ProcessId, ProcessMetrics> processes_;
  AgentCounts counts_;
  std::uint64_t homeless_samples_ = 0;
  std::size_t homeless_processes_ = 0, homeless_in_round_ = 0;
};

}  // namespace ringside::cli
