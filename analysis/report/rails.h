// Compares the NICs of a job that ran with the libfabric hook.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/job/job.h"

namespace ringside::analysis {

struct RailRow {
  NamedRank rank;
  std::string nic;
  Rail rail;
  std::optional<double> slowness;  // none if no other rail sent the same sizes
};
// Slowest first.
std::vector<RailRow> rail_rows(const Job& job);

}  // namespace ringside::analysis
