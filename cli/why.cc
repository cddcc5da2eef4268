#include <nlohmann/json.hpp>

#include "analysis/render/render.h"
#include "analysis/render/wording.h"
#include "analysis/text/phrases.h"
#include "analysis/text/table.h"
#include "cli/fleet/fleet.h"
#include "cli/fleet/host_answer.h"
#include "cli/fleet/turns.h"
#include "cli/host/users.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/verdict.h"
#include "cli/options/commands.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::string_view kNoName = "-";

std::string shown_name(const std::string& job) { return job.empty() ? std::string(kNoName) : job; }

// By its latest attempt.
struct JudgedJob {
  SeenJob job;
  analysis::JobEnding ending;
  std::optional<analysis::Finding> worst{};
};

std::vector<JudgedJob> judge_each(const std::vector<SeenJob>& jobs, const Fleet& fleet, Question question) {
  constexpr std::size_t kMostJobsJudged = 32;
  const Nanos deadline = monotonic_now() + 10 * kSecond;
  std::vector<JudgedJob> all;
  for (const SeenJob& job : jobs) {
    JudgedJob& judged = all.emplace_back(
        JudgedJob{job, job.is_running ? analysis::JobEnding::kRunning : analysis::JobEnding::kUnknown});
    if (all.size() > kMostJobsJudged || monotonic_now() > deadline) continue;
    question.job = job.name;
    question.user = job.user;
    Gaps gaps;
    const analysis::Report report =
        fleet.report_on({job.hosts.begin(), job.hosts.end()}, question, analysis::HeatMaps::kLeaveOut, gaps);
    if (report.jobs.empty()) continue;
    const analysis::Verdict& verdict = report.jobs.back().verdict;
    judged.ending = verdict.ending;
    if (!verdict.findings.empty()) judged.worst = verdict.findings.front();
  }
  return all;
}

std::string worst_text(const analysis::Finding& finding) {
  return fmt::format("{}: {}", finding.kind(), who_text(analysis::ListedEpisode{{}, &finding}));
}

void print_jobs(const std::vector<JudgedJob>& jobs) {
  std::vector<Cells> rows{
      {"JOB", "USER", "HOSTS", "PROCESSES", "STARTED", "ENDED", "ENDING", "WORST FINDING"}};
  for (const auto& [job, ending, worst] : jobs)
    rows.push_back({printable(shown_name(job.name)), user_name(job.user), std::to_string(job.hosts.size()),
                    std::to_string(job.processes), date_and_time_text(job.period.start),
                    job.is_running ? "-" : date_and_time_text(job.period.end),
                    std::string(ending_text(ending)), worst ? printable(worst_text(*worst)) : "-"});
  const Table table = Table::fitting(rows);
  for (const Cells& row : rows) print_line(table.line(row));
  print_line("");
  print_line("For a verdict, add --job and one of these names.");
}

void print_jobs_as_json(const std::vector<JudgedJob>& jobs, const Gaps& gaps) {
  Json list = Json::array();
  for (const auto& [job, ending, worst] : jobs)
    list.push_back({{"name", job.name},
                    {"user", user_name(job.user)},
                    {"hosts", job.hosts.size()},
                    {"processes", job.processes},
                    {"start_unix_ns", job.period.start},
                    {"last_heard_unix_ns", job.period.end},
                    {"running", job.is_running},
                    {"ending", ending_text(ending)},
                    {"worst_finding", worst ? Json{{"kind", worst->kind()},
                                                   {"suspects", worst->suspects},
                                                   {"summary", wording_of(*worst).summary}}
                                            : Json()}});
  print_json({{"jobs", std::move(list)}, {"file_problems", analysis::problems_json(gaps.problems)}});
}

[[noreturn]] void throw_no_job(const Question& question, const std::vector<std::string>& hosts,
                               const Gaps& gaps) {
  complain_of(gaps.problems);
  if (!hosts.empty() && gaps.unanswered.size() == hosts.size()) throw std::runtime_error("no host answered");
  const bool has_period = question.period.start > 0 || question.period.end < kForever;
  const std::string what = (question.job ? "job '" + shown_name(*question.job) + "'" : "any job") +
                           (has_period ? " at that time" : "");
  if (hosts.empty()) throw std::runtime_error("Prometheus has no record of " + what);
  if (hosts.front() != Fleet::kThisHost)
    throw std::runtime_error("no host that answered has a record of " + what);
  throw std::runtime_error(
      "this host has no record of " + what +
      " that this user may see. For other hosts, give --hosts; to record a job, see `ringside run`");
}

std::optional<std::string> job_named(const std::string& text) {
  const std::string name(trimmed(text).substr(0, sizeof(ringside_process::job) - 1));
  return name.empty() ? std::nullopt : std::optional(name == kNoName ? "" : name);
}

// With the job's own name, it is the run before.
void compare_with(const std::string& name, const Fleet& fleet, analysis::Report& report) {
  const analysis::JobReport& job = report.jobs.back();
  Question question{.job = name};
  Gaps gaps;
  const std::vector<std::string> hosts = fleet.hosts_for(question, gaps);
  if (question.job == job.name) question.period.end = job.started - kSecond;
  const analysis::Report baseline = fleet.report_on(hosts, question, analysis::HeatMaps::kLeaveOut, gaps);
  if (baseline.jobs.empty()) throw_no_job(question, hosts, gaps);
  complain_of(gaps.problems);
  report.changes = changes_between(baseline, report);
  explain_by(baseline, report);
}

// The asker does the waiting, as its --timeout would end a wait on this side.
std::string exported_answer(const std::string& question) try {
  return ask_this_host(Question::parse(question), "").bytes();
} catch (const Busy&) {
  return std::string(kBusyAnswer);
}

}  // namespace

int why(const WhyOptions& options) {
  if (!options.exported.empty()) {
    print_rendered(exported_answer(options.exported));
    return kDone;
  }
  const Fleet fleet(options.fleet, Fleet::Asker::kPerson);
  Question question{{std::max<Nanos>(options.from, 0), options.to}};
  question.job = job_named(options.job);
  Gaps of_list;
  const std::vector<std::string> hosts = fleet.hosts_for(question, of_list);
  if (!question.job) {
    Gaps gaps = of_list;
    const std::vector<SeenJob> jobs = fleet.jobs_on(hosts, question, gaps);
    if (jobs.empty()) throw_no_job(question, hosts, gaps);
    if (jobs.size() > 1) {
      complain_of(gaps.problems);
      const std::vector<JudgedJob> judged = judge_each(jobs, fleet, question);
      options.json ? print_jobs_as_json(judged, gaps) : print_jobs(judged);
      if (options.html.empty() && options.fail_on.empty()) return kDone;
      throw std::runtime_error("--html and --fail-on need one job: give --job");
    }
    question.job = jobs.front().name;
  }
  Gaps gaps = of_list;
  analysis::Report report = fleet.report_on(hosts, question, heat_maps_for(options), gaps);
  if (report.jobs.empty()) throw_no_job(question, hosts, gaps);
  complain_of(gaps.problems);
  if (const std::optional<std::string> baseline = job_named(options.baseline))
    compare_with(*baseline, fleet, report);
  return give_verdict(report, options, {});
}

}  // namespace ringside::cli
