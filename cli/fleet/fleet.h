// Asks many hosts at once. One that is silent, slow or lying costs only its own share of time and memory.
#pragma once

#include <atomic>
#include <functional>
#include <set>

#include "analysis/read/snapshot.h"
#include "analysis/report/report.h"
#include "cli/fleet/credentials.h"
#include "cli/fleet/prometheus.h"
#include "cli/fleet/question.h"
#include "cli/fleet/topology.h"
#include "common/base/settings.h"

namespace ringside::cli {

struct Gaps {
  std::vector<analysis::FileProblem> problems;  // by host
  std::vector<std::string> unanswered;
  std::vector<std::string> unreachable;  // those of them that may be down
};

void note_warnings(const Prometheus& database, Gaps& gaps);

struct SeenJob {
  std::string name;
  uid_t user = 0;
  std::set<std::string> hosts{};  // as they were asked
  std::size_t processes = 0;
  analysis::Period period{kForever, 0};
  bool is_running = false;
};

class Fleet {
 public:
  // Stands for this host in a list of them.
  static constexpr const char* kThisHost = "";

  enum class Asker { kPerson, kWatch };

  // Throws std::runtime_error if the token or the topology cannot be read.
  Fleet(FleetOptions options, Asker asker);

  // From the options, or Slurm, or else this host. A job that Slurm knows by another name, such as 4242_7,
  // gets the one that its processes have.
  std::vector<std::string> hosts_for(Question& question, Gaps& gaps) const;
  // The latest first.
  std::vector<SeenJob> jobs_on(const std::vector<std::string>& hosts, Question question, Gaps& gaps) const;
  // It has no job if no host has a record of one. The question's `records`, if it has any, are for all hosts.
  analysis::Report report_on(const std::vector<std::string>& hosts, Question question,
                             analysis::HeatMaps heat_maps, Gaps& gaps) const;
  // Has the agents trace the job for a moment, all at one time.
  void trace(const std::vector<std::string>& hosts, Question question, Gaps& gaps) const;

 private:
  // It is called on several threads.
  using Take = std::function<void(std::size_t host, const analysis::Snapshot&)>;
  using HostsOfProcesses = std::map<analysis::ProcessKey, std::string>;  // as they were asked

  std::vector<std::string> hosts_of(const Question& question, std::vector<std::string> in_slurm,
                                    Gaps& gaps) const;
  std::string bytes_from(const std::string& host, std::string_view path, const Question& question) const;
  void tell_of_wait(const std::string& host) const;
  void ask(const std::vector<std::string>& hosts, std::string_view path, const Question& question,
           const Take& take, Gaps& gaps) const;

  // What the hosts have, as jobs. It notes which host answered for each process.
  std::deque<analysis::Job> jobs_from(const std::vector<std::string>& hosts, const Question& question,
                                      HostsOfProcesses& hosts_of_processes, Gaps& gaps) const;
  analysis::CloserLook closer_look(const HostsOfProcesses& hosts_of_processes,
                                   const Question& question) const;
  // For a hang that lasts.
  void add_stacks(analysis::Job& job, const HostsOfProcesses& hosts, const Question& question,
                  analysis::Finding& hang, Gaps& gaps) const;

  FleetOptions options_;
  Asker asker_;
  Credentials credentials_{options_};
  Topology topology_{options_.topology};
  mutable std::atomic<bool> has_told_of_wait_ = false;
  ProbeSet probes_off_ = read_settings().probes_off;
};

}  // namespace ringside::cli
