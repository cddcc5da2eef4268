#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringside::cli {

struct SlurmJob {
  // The SLURM_JOB_ID that its processes may have: its own, and that of a heterogeneous job's first part.
  std::vector<std::string> ids;
  std::vector<std::string> hosts;  // of all its runs, and all its parts
};

// By a name such as 4242, 4242_7 or 4242+1. None if there is no Slurm here, or it knows no run of such a job.
std::optional<SlurmJob> slurm_job(const std::string& name);

}  // namespace ringside::cli
