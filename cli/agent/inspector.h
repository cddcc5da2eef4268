// NCCL Inspector's four metrics with its labels, so that its dashboards go on working.
#pragma once

#include "analysis/read/map_follower.h"
#include "cli/agent/series_table.h"
#include "cli/io/families.h"

namespace ringside::cli {

struct InspectorRow {
  static constexpr std::size_t kSeries = 2;
  Labels labels;
  bool is_p2p;
  RecentMean microseconds, log_bandwidth;
};

// False if there is no room for its series.
bool add_for_inspector(SeriesTable<InspectorRow>& table, const ringside_sample& task,
                       const analysis::MapReading& reading, Nanos now);

// Its labels do not tell processes or unnamed communicators apart, so equal rows become one.
class InspectorMerger {
 public:
  explicit InspectorMerger(Nanos since) : since_(since) {}
  void add(const InspectorRow& row);
  void collect(const std::string& node, Families& families) const;

 private:
  Nanos since_;
  std::map<Labels, InspectorRow> rows_;
};

}  // namespace ringside::cli
