// The series of one process that are estimated from its weighted samples.
#pragma once

#include "cli/agent/inspector.h"
#include "common/model/event.h"

namespace ringside::cli {

// One that was sent for a rank of another process (PXN), and counts for that.
inline bool is_forwarded_step(const ringside_sample& sample) {
  return Kind{sample.kind} == Kind::kProxyStep &&
         (sample.flags & (flag::kForeign | flag::kUnfinished)) == flag::kForeign;
}

class Estimates {
 public:
  // In place of a rank in a communicator, which gets a label only where the process's own would not tell.
  static constexpr int kOnlyRank = -1;

  explicit Estimates(SeriesBudget& budget)
      : blocked_(budget), collectives_(budget), peers_(budget), rails_(budget), inspector_(budget) {}

  // Returns how many samples found no room for a series. Forwarded steps are left for add_step.
  std::uint64_t take(const analysis::MapReading& reading, Nanos now);
  bool add_step(const ringside_sample& step, int comm_rank, Nanos now);
  void forget_unused_since(Nanos time);
  // Means older than `since` are left out.
  void collect(const Labels& process, Nanos since, Families& families, InspectorMerger& inspector) const;

 private:
  // From 16 us to 17 s, each four times the last.
  static constexpr std::size_t kBuckets = 11;
  static constexpr Nanos bucket_limit(std::size_t bucket) { return 16 * kMicrosecond << 2 * bucket; }

  struct BlockedRow {
    static constexpr std::size_t kSeries = 1;
    Labels labels;
    double seconds = 0;
  };
  struct CollectiveRow {
    static constexpr std::size_t kSeries = kBuckets + 7;
    Labels labels;
    double operations = 0, bytes = 0, bus_bytes = 0, seconds = 0;
    std::array<std::uint64_t, kBuckets + 1> buckets{};
    RecentMean bus_bandwidth;
  };
  struct PeerRow {
    static constexpr std::size_t kSeries = 4;
    Labels labels;
    bool sends;
    double bytes = 0;
    std::array<double, kTimedWaits> waits{};
  };

  struct RailRow {
    static constexpr std::size_t kSeries = 5;
    Labels labels;
    double operations = 0, bytes = 0, seconds = 0, errors = 0, retried = 0;
  };

  bool add_fabric(const ringside_sample& sample, const analysis::MapReading& reading, Nanos now);
  bool add_task(const ringside_sample& task, int comm_rank, const analysis::MapReading& reading, Nanos now);

  SeriesTable<BlockedRow> blocked_;
  SeriesTable<CollectiveRow> collectives_;
  SeriesTable<PeerRow> peers_;
  SeriesTable<RailRow> rails_;
  SeriesTable<InspectorRow> inspector_;
};

}  // namespace ringside::cli
