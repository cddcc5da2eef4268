#include "analysis/report/report.h"

#include <algorithm>

#include "analysis/detect/detectors.h"

namespace ringside::analysis {
namespace {

// Launchers and data loaders inherit RINGSIDE_TRACE, and leave traces with nothing in them.
bool has_communicated(const Job& job) {
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures)
      if (!capture.totals.rails.empty()) return true;
  return !job.comms.empty();
}

JobReport report_on(const Job& job, HeatMaps heat_maps) {
  std::set<std::string> hosts, files;
  for (const Process& process : job.processes) {
    hosts.insert(process.identity().host);
    for (const CaptureHeader& capture : process.captures) files.insert(capture.path);
  }
  JobReport report{.name = job.name,
                   .started = job.processes.front().identity().process_start,
                   .ranks = job.ranks.size(),
                   .hosts = hosts.size(),
                   .files = files.size(),
                   .missing_ranks = job.missing_ranks(),
                   .from_samples = job.is_sampled(),
                   .verdict = judge(job),
                   .operations = operation_rows(job),
                   .links = link_rows(job),
                   .waits = wait_rows(job),
                   .steps = step_rows(job),
                   .rails = rail_rows(job),
                   .exposures = exposure_rows(job)};
  if (heat_maps == HeatMaps::kInclude) report.lateness = lateness_over_time(job);
  return report;
}

}  // namespace

std::vector<Report::JobsFinding> Report::findings() const {
  std::vector<JobsFinding> all;
  for (std::size_t job = 0; job < jobs.size(); ++job)
    for (const Finding& finding : jobs[job].verdict.findings) all.push_back({job, &finding});
  std::ranges::stable_sort(all, std::greater(), [this](const JobsFinding& one) {
    return std::pair(jobs[one.job].started, one.finding->cost_share);
  });
  return all;
}

Report make_report(const std::deque<Job>& jobs, HeatMaps heat_maps) {
  const bool any_has_communicated = std::ranges::any_of(jobs, has_communicated);
  Report report;
  for (const Job& job : jobs)
    if (has_communicated(job) || !any_has_communicated) report.jobs.push_back(report_on(job, heat_maps));
  return report;
}

}  // namespace ringside::analysis
