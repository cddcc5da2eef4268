// The series of one process: exact ones from its map's totals and state, and the estimates.
#pragma once

#include "cli/agent/estimates.h"
#include "cli/agent/wire_pace.h"
#include "cli/probes/recent_readings.h"

namespace ringside::cli {

class ProcessMetrics {
 public:
  // Those that every process has.
  static constexpr std::size_t kOwnSeries = 3 * kOperationKinds + 16;

  ProcessMetrics(const analysis::MapReading& first, std::size_t most_series, SeriesBudget& users_budget);

  // False if there was no room even for those.
  bool has_room() const { return has_room_; }
  // Returns how many samples found no room for a series.
  std::uint64_t take(const analysis::MapReading& reading, Nanos now, Nanos expiry);
  // Its machine and its port, as far as the probes have found them.
  void take_place(const analysis::MapReading& reading, const RecentReadings& probed, Nanos now);
  bool has_rank(std::uint64_t comm, int rank) const { return comms_.contains({comm, rank}); }
  // False if it found no room for a series.
  bool take_forwarded(const ringside_sample& step, Nanos now) {
    return estimates_.add_step(step, has_rank(step.comm, step.rank) ? Estimates::kOnlyRank : step.rank, now);
  }
  Nanos last_read() const { return last_read_; }
  void collect(Nanos since, Families& families, InspectorMerger& inspector) const;

 private:
  struct CommRow {
    static constexpr std::size_t kSeries = 1;
    Labels labels;
  };

  void take_totals(const analysis::MapReading& reading);
  void take_state(const analysis::MapReading& reading, Nanos now);

  void take_step_time(const analysis::MapReading& reading, Nanos now);

  Labels labels_;
  SeriesBudget budget_;
  bool has_room_;
  Estimates estimates_{budget_};
  SeriesTable<CommRow> comms_{budget_};
  WirePace wire_;
  Labels place_;
  Nanos next_place_ = 0;

  // The highest values seen, so that a map which is spoilt cannot make a counter run backwards.
  std::array<ringside_total, kOperationKinds> totals_{};
  ringside_losses losses_{};
  std::uint64_t cpu_ns_ = 0;
  double missed_samples_ = 0, recorded_seconds_ = 0;

  bool running_ = false, paused_ = false;
  std::uint32_t sample_weight_ = 0, open_count_ = 0;
  Nanos heartbeat_ = 0, oldest_open_ = kForever;  // Unix times
  Nanos last_read_ = 0;
  std::optional<double> step_time_;
  Nanos first_read_ = monotonic_now(), next_step_time_ = 0;
};

}  // namespace ringside::cli
