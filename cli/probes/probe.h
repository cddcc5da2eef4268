// A source of reasons that the agent reads. docs/reasons.md describes each.
#pragma once

#include <memory>
#include <stdexcept>

#include "analysis/read/map_follower.h"
#include "common/model/reading.h"

namespace ringside::cli {

// A running process of a job.
struct Subject {
  analysis::ProcessId id;
  pid_t pid;             // as the agent knows it
  bool speaks_for_host;  // one of each job does, and gets what is true of all
  bool waits_for_core;
  bool wants_stack;  // its siblings wait for it, or it is one of them
  std::size_t gpus = 1;
};

// One reading of a probe, which is of the time since its last.
struct Round {
  void add(const Subject& subject, Measure measure, std::string name, std::uint64_t amount, uid_t user = 0) {
    readings.emplace_back(subject.id, Reading{measure, std::move(name), start, end, amount, 0, user});
  }

  std::vector<Subject> subjects;
  Nanos start, end;
  bool wants_levels;  // also those that have not changed
  std::vector<std::pair<analysis::ProcessId, Reading>> readings{};
};

struct ProbeOptions {
  std::string sysfs = "/sys";
  std::string node{};  // if the agent was given its name
};

// This host has no such source, which is no fault.
struct Absent : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// It exists only while a job runs, on a thread of its own.
class Probe {
 public:
  virtual ~Probe() = default;
  // Throws std::runtime_error.
  virtual void read(Round& round) = 0;
  // Why it says less than it could; empty if it does not.
  virtual std::string limit() const { return ""; }
};

// These throw Absent, or another std::runtime_error.
std::unique_ptr<Probe> make_cpu_probe(const ProbeOptions& options);
std::unique_ptr<Probe> make_gpu_probe(const ProbeOptions& options);
std::unique_ptr<Probe> make_nic_probe(const ProbeOptions& options);
std::unique_ptr<Probe> make_node_probe(const ProbeOptions& options);
std::unique_ptr<Probe> make_retransmits_probe(const ProbeOptions& options);
std::unique_ptr<Probe> make_stack_probe(const ProbeOptions& options);

// A counter's first value is old news, and so is one that has been reset.
template <typename Key>
std::uint64_t growth_of(const Key& key, std::uint64_t value, std::map<Key, std::uint64_t>& before) {
  const std::uint64_t last = std::exchange(before.try_emplace(key, value).first->second, value);
  return value - std::min(last, value);
}

}  // namespace ringside::cli
