// The figures that follow the findings.
#pragma once

#include "cli/job/job.h"

namespace ringside::cli {

struct OperationRow {
  Name function;
  std::uint64_t bytes;
  bool size_is_class;  // from `bytes` to twice that, where a function has too many sizes to list
  int ranks;
  std::uint64_t count;
  std::optional<double> p50, p99, bus_bandwidth;  // over all ranks that timed it
  std::set<Source> sources;
};
// Those that take most time first.
std::vector<OperationRow> operation_rows(const Job& job);

struct LinkRow {
  int sender, receiver, channel;
  double bytes = 0, wire = 0;
  std::uint64_t messages = 0;
};
// Slowest first.
std::vector<LinkRow> link_rows(const Job& job);

WaitTotals total_waits(const Job& job);

// With the rank of each GPU's process, most exposed first.
std::vector<std::pair<int, Exposure>> exposure_rows(const Job& job);

struct HeatMap {
  static constexpr std::size_t kColumns = 60;
  Nanos length = 0;
  // For each rank with a file, the share of each column's time by which it was late.
  std::vector<std::pair<int, std::array<double, kColumns>>> rows;
};
HeatMap lateness_over_time(const Job& job);

}  // namespace ringside::cli
