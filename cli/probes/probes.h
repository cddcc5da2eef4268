// Runs each of the agent's probes on a thread of its own, as a sick GPU or file system can hold one for good.
#pragma once

#include <condition_variable>
#include <thread>

#include "cli/probes/recent_readings.h"
#include "cli/probes/subjects.h"

namespace ringside::cli {

struct ProbeHealth {
  ProbeKind kind;
  std::string_view state;  // as docs/reasons.md lists them
  Nanos cpu = 0;
};

class Probes {
 public:
  Probes(const ProbeOptions& options, ProbeSet off);

  void take(const analysis::MapReading& reading) { subjects_.take(reading); }
  // Returns whether they have now made their last readings of a rank that failed.
  bool end_round();

  RecentReadings& readings() { return readings_; }
  std::vector<ProbeHealth> health() const;

 private:
  using Make = std::unique_ptr<Probe> (*)(const ProbeOptions&);
  struct Runner {
    ProbeHealth health;
    Nanos busy_since = 0;
    std::string told{};
  };

  void run(Runner& runner, Make make, const std::stop_token& stop);
  // Until no job runs. Throws what the probe does.
  void read_while_jobs_run(Runner& runner, Probe& probe, const std::stop_token& stop);
  void report(Runner& runner, std::string_view state, const std::string& why = "");

  const ProbeOptions options_;
  Subjects subjects_;
  RecentReadings readings_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Subject> running_;
  std::uint64_t arrivals_ = 0;  // rounds that have brought a new process
  std::deque<Runner> runners_;
  std::vector<std::jthread> threads_;
};

}  // namespace ringside::cli
