#include <algorithm>

#include "analysis/text/phrases.h"
#include "cli/fleet/topology.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/verdict.h"
#include "cli/options/commands.h"

namespace ringside::cli {
namespace {

using namespace analysis;

void keep_only(const std::string& name, std::deque<Job>& jobs) {
  std::set<std::string> names;
  for (const Job& job : jobs) names.insert("'" + job.name + "'");
  std::deque<Job> kept;
  for (Job& job : jobs)
    if (job.name == name) kept.push_back(std::move(job));
  if (kept.empty())
    throw std::runtime_error(
        fmt::format("no job is named '{}'; there is {}", name, joined({names.begin(), names.end()}, ", ")));
  jobs = std::move(kept);
}

Period time_covered(const Job& job) {
  Period covered = job.from_maps ? time_covered(*job.from_maps) : Period{kForever, 0};
  for (const Process& process : job.processes)
    covered = {std::min({covered.start, process.traced.front().start,
                         process.digests.empty() ? kForever : process.digests.front().start_unix_ns}),
               std::max(covered.end, process.captures.back().end())};
  return covered;
}

void keep_within(Period period, std::deque<Job>& jobs) {
  std::deque<Job> kept;
  Period all{kForever, 0};
  for (Job& job : jobs) {
    const Period covered = time_covered(job);
    all = {std::min(all.start, covered.start), std::max(all.end, covered.end)};
    if (covered.start <= period.end && covered.end >= period.start)
      kept.emplace_back(std::move(job)).keep_within(period);
  }
  if (kept.empty())
    throw std::runtime_error(fmt::format("no job has records of that time; the files go from {} to {}",
                                         date_and_time_text(all.start), date_and_time_text(all.end)));
  jobs = std::move(kept);
}

Report report_on(Inputs& inputs, const AnalyzeOptions& options, const Topology& topology) {
  std::deque<Job> jobs = assemble_jobs(std::move(inputs.captures));
  if (jobs.empty())
    throw std::runtime_error("these are all PyTorch's traces, which only `ringside merge` takes");
  if (!options.job.empty()) keep_only(options.job, jobs);
  if (options.from != -kForever || options.to != kForever) keep_within({options.from, options.to}, jobs);
  topology.place(jobs);
  Report report = make_report(jobs, heat_maps_for(options), {options.from, options.to});
  report.file_problems = inputs.problems;
  return report;
}

void compare(Report& report, const Report& baseline) {
  report.changes = changes_between(baseline, report);
  explain_by(baseline, report);
  if (report.jobs.size() > 1 || baseline.jobs.size() > 1)
    complain("there are several jobs, so the baseline's latest is compared with the latest");
  if (baseline.jobs.back().operations.empty()) complain("the baseline has no NCCL operation to compare with");
}

}  // namespace

int analyze(const AnalyzeOptions& options) {
  const Topology topology(options.topology);
  std::optional<Report> baseline;
  bool failed = false;
  if (!options.baseline.empty()) {
    Inputs inputs = load_inputs(options.baseline, SampleFiles::kRead);
    baseline = report_on(inputs, {}, topology);
    failed = inputs.failed;
  }
  Inputs inputs = load_inputs(options.paths, SampleFiles::kRead);
  Report report = report_on(inputs, options, topology);
  if (baseline) compare(report, *baseline);
  const int code = give_verdict(report, options, inputs.paths);
  return code != kFound && (failed || inputs.failed) ? kFailed : code;
}

}  // namespace ringside::cli
