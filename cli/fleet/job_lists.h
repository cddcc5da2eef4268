// Asks the fleet's database about jobs. Each throws std::runtime_error.
#pragma once

#include "cli/fleet/prometheus.h"
#include "cli/fleet/question.h"

namespace ringside::cli {

struct ListedJob {
  std::set<std::string> hosts;
  bool is_running = false;
  std::int64_t endings = 0;  // it grows when more of the name's processes end
};

// The agents that had a process of the job in the period, or of any job.
std::vector<std::string> hosts_from(const Prometheus& database, const Question& question);
// Those that run, and those whose series have yet to expire.
std::map<std::string, ListedJob> jobs_in(const Prometheus& database);
// Those that stand still, have slowed down, or whose ranks wait unevenly.
std::set<std::string> jobs_that_look_wrong(const Prometheus& database);

}  // namespace ringside::cli
