#include <algorithm>

#include "analysis/render/render.h"
#include "analysis/text/phrases.h"
#include "cli/commands.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"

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

bool has_finding_of(const std::vector<std::string>& kinds, const Report& report) {
  return std::ranges::any_of(report.findings(), [&](const Report::JobsFinding& found) {
    return std::ranges::count(kinds, "any") + std::ranges::count(kinds, found.finding->kind()) > 0;
  });
}

Report report_on(Inputs& inputs, HeatMaps heat_maps, const std::string& job = "") {
  std::deque<Job> jobs = assemble_jobs(std::move(inputs.captures));
  if (jobs.empty())
    throw std::runtime_error("these are all PyTorch's traces, which only `ringside merge` takes");
  if (!job.empty()) keep_only(job, jobs);
  Report report = make_report(jobs, heat_maps);
  report.file_problems = inputs.problems;
  return report;
}

void compare(Report& report, const Report& baseline) {
  report.changes = changes_between(baseline, report);
  if (report.jobs.size() > 1 || baseline.jobs.size() > 1)
    complain("there are several jobs, so the baseline's latest is compared with the latest");
  if (baseline.jobs.back().operations.empty()) complain("the baseline has no NCCL operation to compare with");
}

}  // namespace

int analyze(const AnalyzeOptions& options) {
  std::optional<Report> baseline;
  bool failed = false;
  if (!options.baseline.empty()) {
    Inputs inputs = load_inputs(options.baseline, SampleFiles::kRead);
    baseline = report_on(inputs, HeatMaps::kLeaveOut);
    failed = inputs.failed;
  }
  Inputs inputs = load_inputs(options.paths, SampleFiles::kRead);
  Report report =
      report_on(inputs, options.html.empty() ? HeatMaps::kLeaveOut : HeatMaps::kInclude, options.job);
  if (baseline) compare(report, *baseline);
  print_rendered(options.json ? report_json(report) + "\n" : report_text(report));
  if (!options.html.empty()) {
    OutputFile page(options.html, inputs.paths);
    page.write(report_html(report));
    page.commit();
  }
  if (has_finding_of(options.fail_on, report)) return kFound;
  return failed || inputs.failed ? kFailed : kDone;
}

}  // namespace ringside::cli
