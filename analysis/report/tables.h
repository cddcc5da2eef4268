// The figures that follow the findings.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct OperationRow {
  std::string function;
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
  int via;  // the rank whose NIC it leaves by
  double bytes = 0, wire = 0;
  std::uint64_t messages = 0;

  double gbs() const { return bytes / wire; }
};
// Slowest first.
std::vector<LinkRow> link_rows(const Job& job);

struct WaitRow {
  bool sends;
  Wait wait;
  double share;  // of the waiting in that direction
};
std::vector<WaitRow> wait_rows(const Job& job);

struct ExposureRow {
  int rank;  // of the GPU's process
  Exposure exposure;
};
// Most exposed first.
std::vector<ExposureRow> exposure_rows(const Job& job);

}  // namespace ringside::analysis
