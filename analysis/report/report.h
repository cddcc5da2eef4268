// All that `analyze` has to say of some jobs, as plain data. Text, JSON and HTML are made from it.
#pragma once

#include "analysis/detect/findings.h"
#include "analysis/explain/environments.h"
#include "analysis/read/inputs.h"
#include "analysis/report/coverage.h"
#include "analysis/report/episode_list.h"
#include "analysis/report/episodes.h"
#include "analysis/report/heat_map.h"
#include "analysis/report/rails.h"
#include "analysis/report/step_time.h"
#include "analysis/report/steps.h"
#include "analysis/report/tables.h"

namespace ringside::analysis {

// One of the runs of a job that was restarted.
struct Attempt {
  int number = 1;
  Nanos restart = 0;  // from the last progress of the one before, to its own first communicator
};

// What a job used of a host.
struct UsedHost {
  std::string machine;  // the node, where the host is a pod
  std::vector<int> ranks{};
  std::set<int> gpus{};  // by their indexes, where those are known
  bool uses_network = false;
};

struct JobReport {
  std::string name;
  Nanos started;
  std::size_t ranks, files;
  std::map<std::string, UsedHost> hosts;
  std::vector<int> missing_ranks;
  bool from_samples;
  std::optional<Nanos> summarized;  // the time that the summaries of all its ranks have, if it is from those
  Verdict verdict;
  std::vector<OperationRow> operations;
  std::vector<LinkRow> links;
  std::vector<WaitRow> waits;
  std::vector<StepRow> steps;
  std::vector<RailRow> rails;
  std::vector<ExposureRow> exposures;
  std::optional<StepTime> step_time;
  std::optional<HeatMap> lateness{};
  CommonEnvironment environment{};
  std::map<GpuTimingState, std::vector<int>> without_gpu_timing{};
  Coverage coverage{};
  Period progress{};  // from its first communicator to the last progress of its work
  std::optional<Attempt> attempt{};
  uid_t user = 0;  // known only from maps

  bool is_running() const { return verdict.ending == JobEnding::kRunning; }
};

// A difference from a baseline. What is new has no value before, and what is gone none after.
struct Change {
  struct OfFinding {
    std::string_view kind;
    int rank;
  };
  struct OfStep {};
  // Its value is the finding's share of the run, the mean step time, the operation's p50, the link's rate or
  // the wait's share. A setting has its own.
  std::variant<OfFinding, OfStep, OperationRow, LinkRow, WaitRow, OtherSetting> subject;
  std::optional<double> before, after;
};

struct Report {
  std::vector<JobReport> jobs;  // oldest first
  std::vector<FileProblem> file_problems{};
  std::optional<std::vector<Change>> changes{};
  bool leads_with_times = false;  // its reader has not chosen the time, as one does for a trace

  struct JobsFinding {
    std::size_t job;
    const Finding* finding;
  };
  // Those of the newest job first, and of each the worst.
  std::vector<JobsFinding> findings() const;
  bool has_restarts() const;
  // What all the restarts have cost.
  Nanos time_in_restarts() const;
};

enum class HeatMaps { kLeaveOut, kInclude };

// It has a job if any is given. A hang that began after the time that was `asked` about is left out.
Report make_report(const std::deque<Job>& jobs, HeatMaps heat_maps = HeatMaps::kLeaveOut,
                   Period asked = kAlways, const CloserLook& look = nullptr);
// The findings of all jobs, and the tables of the last job of each report. Both must have one.
std::vector<Change> changes_between(const Report& baseline, const Report& report);
// Gives the last job's findings the settings that differ from the baseline's, as reasons.
void explain_by(const Report& baseline, Report& report);

}  // namespace ringside::analysis
