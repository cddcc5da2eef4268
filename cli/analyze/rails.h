// Compares the NICs of a job that ran with the libfabric hook.
#pragma once

#include "cli/job/job.h"

namespace ringside::cli {

struct RailRow {
  const Rank* rank;
  std::string nic;
  Rail rail;
  std::optional<double> slowness;  // none if no other rail sent the same sizes
};
// Slowest first.
std::vector<RailRow> rail_rows(const Job& job);

}  // namespace ringside::cli
