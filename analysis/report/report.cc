#include "analysis/report/report.h"

#include <algorithm>
#include <future>

#include "analysis/detect/detectors.h"
#include "analysis/detect/rank_ends.h"
#include "analysis/explain/explain.h"
#include "analysis/report/attempts.h"

namespace ringside::analysis {
namespace {

// Launchers and data loaders inherit RINGSIDE_TRACE, and leave traces with nothing in them.
bool has_communicated(const Job& job) {
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures)
      if (!capture.totals.rails.empty()) return true;
  return !job.comms.empty() || (job.from_maps && has_communicated(*job.from_maps));
}

// Only the whole records can show a hang or a crash, or which files are missing.
Verdict verdict_with_maps(const Job& job) {
  Verdict whole = explained_verdict(job), sampled = explained_verdict(*job.from_maps);
  const auto is_of_files = [](const Doubt& doubt) {
    return std::holds_alternative<doubt::MissingFiles>(doubt) ||
           std::holds_alternative<doubt::CutShort>(doubt) ||
           std::holds_alternative<doubt::UnknownEnd>(doubt) ||
           std::holds_alternative<doubt::DroppedEvents>(doubt);
  };
  std::erase_if(sampled.doubts, is_of_files);
  std::erase_if(sampled.findings,
                [](const Finding& finding) { return finding.as<Hang>() || finding.as<Crash>(); });
  sampled.ending = whole.ending;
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

// PyTorch's dumps may show a rank of which Ringside has no record.
void add_flight_recorders_findings(const Job& job, Verdict& verdict) {
  const auto names_a_rank = [](const Finding& finding) {
    return finding.is_fatal() && (finding.rank.has_file || finding.as<Crash>());
  };
  if (!job.from_flight_recorder || std::ranges::any_of(verdict.findings, names_a_rank)) return;
  std::vector<Finding> found = judge(*job.from_flight_recorder).findings;
  std::erase_if(found, std::not_fn(names_a_rank));
  if (!found.empty())
    std::erase_if(verdict.findings, [](const Finding& finding) { return finding.is_fatal(); });
  for (Finding& finding : found) {
    const auto rank = std::ranges::find(job.ranks, finding.rank.number, &Rank::number);
    if (rank != job.ranks.end()) finding.rank = named(*rank);
    explain(job, finding);
  }
  verdict.findings.insert(verdict.findings.begin(), found.begin(), found.end());
}

Period time_of_progress(const Job& job) {
  Period period{job.processes.front().identity().process_start, 0};
  for (const Process& process : job.processes) period.end = std::max(period.end, last_progress_of(process));
  return period;
}

// It is the start of another, if that has got its first communicator meanwhile.
bool is_a_start_of_its_own(const Job& job, const std::deque<Job>& all) {
  Period life{job.processes.front().identity().process_start, 0};
  for (const Process& process : job.processes)
    if (!process.readings_of(Measure::kStart).empty())
      life.end = std::max(life.end, process.captures.back().end());
  return life.end > 0 && std::ranges::none_of(all, [&](const Job& other) {
           return other.name == job.name && !other.comms.empty() &&
                  life.contains(other.processes.front().identity().process_start);
         });
}

std::map<std::string, UsedHost> hosts_used_by(const Job& job, const Job& timed) {
  std::map<std::string, UsedHost> hosts;
  for (const Rank& rank : job.ranks) {
    const std::string& name = rank.host();
    UsedHost& host = hosts.try_emplace(name, UsedHost{name}).first->second;
    host.ranks.push_back(rank.number);
    if (std::string node = node_of(*rank.process); !node.empty()) host.machine = std::move(node);
    if (const std::optional<Gpu> gpu = gpu_of(*rank.process)) host.gpus.insert(gpu->index);
  }
  for (const Link& link : timed.links)
    for (const CommMember* end : {link.sender, link.receiver})
      if (hosts.contains(end->host())) hosts.at(end->host()).uses_network = true;
  for (auto& [name, host] : hosts) std::ranges::sort(host.ranks);
  return hosts;
}

JobReport report_on(const Job& job, HeatMaps heat_maps, Period asked, const CloserLook& look) {
  std::set<std::string> files;
  for (const Process& process : job.processes)
    for (const CaptureHeader& capture : process.captures) files.insert(capture.path);
  const Job& timed = job.from_maps ? *job.from_maps : job;
  const Job& stepped = timed.is_sampled() ? job : timed;
  // These take about as long as the verdict, and need nothing of it.
  auto episodes = std::async([&] { return find_episodes(timed, asked); });
  auto operations = std::async([&] { return operation_rows(timed); });
  auto step_time = std::async([&] { return step_time_of(stepped, asked); });
  JobReport report{.name = job.name,
                   .started = job.processes.front().identity().process_start,
                   .ranks = job.ranks.size(),
                   .files = files.size(),
                   .hosts = hosts_used_by(job, timed),
                   .missing_ranks = job.missing_ranks(),
                   .from_samples = timed.is_sampled(),
                   .summarized = time_summarized(timed),
                   .verdict = job.from_maps ? verdict_with_maps(job) : explained_verdict(job),
                   .operations = operations.get(),
                   .links = link_rows(timed),
                   .waits = wait_rows(timed),
                   .steps = step_rows(stepped),
                   .rails = rail_rows(timed),
                   .exposures = exposure_rows(job),
                   .step_time = step_time.get()};
  add_flight_recorders_findings(job, report.verdict);
  std::erase_if(report.verdict.findings, [asked](const Finding& finding) {
    return finding.is_fatal() && finding.period.start > asked.end;
  });
  add_episodes(timed, asked, episodes.get(), look, report.verdict);
  for (Finding& finding : report.verdict.findings) name_hardware(timed, finding);
  if (const CaptureHeader* map = job.processes.front().map()) report.user = map->map_user;
  report.coverage = coverage_of(timed, asked, report.verdict);
  report.progress = time_of_progress(job);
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

bool Report::has_restarts() const {
  return std::ranges::any_of(jobs, [](const JobReport& job) { return job.attempt.has_value(); });
}

Nanos Report::time_in_restarts() const {
  Nanos time = 0;
  for (const JobReport& job : jobs) time += job.attempt.value_or(Attempt()).restart;
  return time;
}

Report make_report(const std::deque<Job>& jobs, HeatMaps heat_maps, Period asked, const CloserLook& look) {
  const bool any_has_communicated = std::ranges::any_of(jobs, has_communicated);
  Report report;
  for (const Job& job : jobs)
    if (has_communicated(job) || !any_has_communicated || is_a_start_of_its_own(job, jobs))
      report.jobs.push_back(report_on(job, heat_maps, asked, look));
  number_attempts(report.jobs);
  return report;
}

}  // namespace ringside::analysis
