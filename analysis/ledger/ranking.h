// Ranks a fleet's jobs and parts by what they lost, and says which hosts should stay out of the next job.
#pragma once

#include "analysis/ledger/ledger.h"

namespace ringside::analysis {

// Amounts are GPU-seconds.
struct RankedJob {
  struct Loss {
    Blame blame;
    double lost;
  };

  JobName job;
  std::size_t gpus = 0;
  double lost = 0, judged = 0;
  std::vector<Loss> losses{};  // the largest first
};

struct RankedPart {
  enum class Pattern {
    kOneJob,
    kJobsOfOneUser,
    kJobsOfSeveralUsers,
    kFollowsTheJob,  // the same rank is slow wherever those jobs run
  };

  Part part;
  double lost = 0;
  std::set<std::string> kinds{};
  std::set<JobName> jobs{};
  Pattern pattern{};
  Nanos last_blamed = 0;
  std::size_t clean_jobs_since = 0;
};

struct HostRecord {
  enum class State { kClear, kRepaired, kStaysOut, kOverLimit };

  std::string host;
  double lost = 0;
  std::vector<double> timeline{};  // of what is lost, in equal parts of the period
  std::set<JobName> blamed_in{};   // since it was last clean
  Nanos last_blamed = 0;
  std::size_t clean_jobs_since = 0;
  State state = State::kClear;
};

// Its messages take longer than those of the other ports in the same jobs.
struct SlowPort {
  std::string host, nic;  // with no NIC, all of the host's
  double slowness;        // in its worst job
  std::size_t slow_jobs, jobs;
};

struct FleetReport {
  bool is_whole() const { return is_kept && warnings.empty(); }

  Period period;
  bool is_kept;
  std::vector<std::string> warnings;
  double lost = 0, judged = 0;
  // The worst first.
  std::vector<RankedJob> jobs{};
  std::vector<RankedPart> parts{};
  std::vector<HostRecord> hosts{};
  std::vector<SlowPort> slow_ports{};
  Period ports_compared{};
  bool is_of_one_host = false;
};

// No more than `most_out` hosts stay out.
FleetReport rank_fleet(const Ledger& ledger, std::size_t most_out);
// `jobs` are the report's.
std::vector<SlowPort> slow_ports_in(const Ledger& ledger, const std::vector<RankedJob>& jobs);

// Slurm knows a host by its short name.
std::string short_host_name(const std::string& host);
// Leaves what concerns that host. It is taken to be well if it was repaired after it was last blamed.
void keep_to_host(const std::string& host, Nanos repaired, FleetReport& report);

}  // namespace ringside::analysis
