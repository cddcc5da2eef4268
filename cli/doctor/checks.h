// What `doctor` looks at.
#pragma once

#include <vector>

#include "cli/doctor/options.h"
#include "cli/fleet/local_agent.h"

namespace ringside::cli {

struct Check {
  enum Status { kOk, kWarn, kFail } status;
  std::string found, mend;
};
using Checks = std::vector<std::pair<std::string, Check>>;

struct LocalAgent {
  std::optional<AgentStatus> status;
  std::string failure;  // of one that runs and gives no status

  bool runs() const { return status || !failure.empty(); }
};
LocalAgent find_local_agent(const Settings& settings);

Checks job_checks(const Settings& settings, const DoctorOptions& options, bool has_agent);
Checks agent_checks(const LocalAgent& agent, const DoctorOptions& options);

}  // namespace ringside::cli
