#include "analysis/report/report.h"

#include <algorithm>

#include "analysis/explain/explain.h"
#include "common/map/reader.h"

namespace ringside::analysis {
namespace {

// Launchers and data loaders inherit RINGSIDE_TRACE, and leave traces with nothing in them.
bool has_communicated(const Job& job) {
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures)
      if (!capture.totals.rails.empty()) return true;
  return !job.comms.empty() || (job.from_maps && has_communicated(*job.from_maps));
}

// Only the whole records can show a hang, or which files are missing.
Verdict verdict_with_maps(const Job& job) {
  Verdict whole = explained_verdict(job), sampled = explained_verdict(*job.from_maps);
  const auto is_of_files = [](const Doubt& doubt) {
    return std::holds_alternative<doubt::MissingFiles>(doubt) ||
           std::holds_alternative<doubt::CutShort>(doubt) ||
           std::holds_alternative<doubt::DroppedEvents>(doubt);
  };
  std::erase_if(sampled.doubts, is_of_files);
  std::erase_if(sampled.findings, [](const Finding& finding) { return finding.as<Hang>(); });
  if (!whole.findings.empty()) sampled.doubts.clear();
  std::ranges::copy_if(whole.doubts, std::back_inserter(sampled.doubts), is_of_files);
  for (Finding& finding : std::exchange(sampled.findings, whole.findings)) {
    const auto says_the_same = [&](const Finding& other) {
      return other.kind() == finding.kind() &&
             std::ranges::find_first_of(other.suspects, finding.suspects) != other.suspects.end();
    };
    if (std::ranges::none_of(whole.findings, says_the_same)) sampled.add(std::move(finding));
  }
  return sampled;
}

std::optional<Nanos> time_summarized(const Job& job) {
  std::optional<Nanos> longest;
  for (const Process& process : job.processes)
    if (std::ranges::count(process.captures, CaptureType::kSummaries, &CaptureHeader::type) > 0)
      longest = std::max(longest.value_or(0), static_cast<Nanos>(time_within(process.traced, kAlways)));
  return longest;
}

bool has_live_map(const Process& process) {
  return std::ranges::any_of(process.captures, [](const CaptureHeader& capture) {
    return capture.type == CaptureType::kMap && capture.reason != text_of(Liveness::kExited) &&
           capture.reason != text_of(Liveness::kDead);
  });
}

JobReport report_on(const Job& job, HeatMaps heat_maps, Period asked, const CloserLook& look) {
  std::set<std::string> files;
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures) files.insert(capture.path);
  std::map<std::string, std::vector<int>> ranks_by_host;
  for (const Rank& rank : job.ranks) ranks_by_host[rank.process->identity().host].push_back(rank.number);
  for (auto& [host, ranks] : ranks_by_host) std::ranges::sort(ranks);
  const Job& timed = job.from_maps ? *job.from_maps : job;
  const Job& stepped = timed.is_sampled() ? job : timed;
  JobReport report{.name = job.name,
                   .started = job.processes.front().identity().process_start,
                   .ranks = job.ranks.size(),
                   .files = files.size(),
                   .ranks_by_host = std::move(ranks_by_host),
                   .missing_ranks = job.missing_ranks(),
                   .from_samples = timed.is_sampled(),
                   .summarized = time_summarized(timed),
                   .verdict = job.from_maps ? verdict_with_maps(job) : explained_verdict(job),
                   .operations = operation_rows(timed),
                   .links = link_rows(timed),
                   .waits = wait_rows(timed),
                   .steps = step_rows(stepped),
                   .rails = rail_rows(timed),
                   .exposures = exposure_rows(job),
                   .step_time = step_time_of(stepped, asked)};
  std::erase_if(report.verdict.findings, [asked](const Finding& finding) {
    return (finding.as<Hang>() || finding.as<Mismatch>()) && finding.period.start > asked.end;
  });
  add_episodes(timed, asked, look, report.verdict);
  report.coverage = coverage_of(timed, asked, report.verdict);
  report.is_running = std::ranges::any_of(job.processes, has_live_map);
  report.environment = CommonEnvironment(job.first_rank_of_each_process());
  report.without_gpu_timing = job.without_gpu_timing();
  if (heat_maps == HeatMaps::kInclude) report.lateness = lateness_over_time(timed);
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

Report make_report(const std::deque<Job>& jobs, HeatMaps heat_maps, Period asked, const CloserLook& look) {
  const bool any_has_communicated = std::ranges::any_of(jobs, has_communicated);
  Report report;
  for (const Job& job : jobs)
    if (has_communicated(job) || !any_has_communicated)
      report.jobs.push_back(report_on(job, heat_maps, asked, look));
  return report;
}

}  // namespace ringside::analysis
