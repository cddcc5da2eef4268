#include <nlohmann/json.hpp>

#include "cli/analyze/report.h"
#include "cli/commands.h"
#include "cli/output_file.h"
#include "cli/read/inputs.h"

namespace ringside::cli {
namespace {

constexpr std::string_view kPage =
#include "cli/analyze/page.inc"
    ;
constexpr std::string_view kReportPlace = "{\"report\": \"goes here\"}";

std::string page_of(const Json& report) {
  std::string data;
  // So that no text from a trace can end the script element.
  for (const char byte : json_text(report)) data += byte == '<' ? "\\u003c" : std::string(1, byte);
  return std::string(kPage).replace(kPage.find(kReportPlace), kReportPlace.size(), data);
}

Json report_on(Inputs& inputs, bool with_heat_map) {
  const std::deque<Job> jobs = assemble_jobs(inputs.captures);
  if (jobs.empty())
    throw std::runtime_error("these are all PyTorch's traces, which only `ringside merge` takes");
  Json report = make_report(jobs, with_heat_map);
  Json& problems = report["file_problems"] = Json::array();
  for (const auto& [path, cause, skipped] : inputs.problems)
    problems.push_back({{"path", path}, {"cause", cause}, {"skipped", skipped}});
  return report;
}

}  // namespace

int analyze(const AnalyzeOptions& options) {
  std::optional<Json> baseline;
  bool failed = false;
  if (!options.baseline.empty()) {
    Inputs inputs = read_inputs(options.baseline, /*takes_samples=*/true);
    baseline = report_on(inputs, false);
    failed = inputs.failed;
  }
  Inputs inputs = read_inputs(options.paths, /*takes_samples=*/true);
  Json report = report_on(inputs, !options.html.empty());
  if (baseline) report["changes"] = changes_between(*baseline, report);
  if (baseline && std::max(report["jobs"].size(), (*baseline)["jobs"].size()) > 1)
    complain("there are several jobs, so the baseline's latest is compared with the latest");
  options.json ? print_json(report) : print_report(report);
  if (!options.html.empty()) {
    OutputFile page(options.html, inputs.paths);
    page.write(page_of(report));
    page.commit();
  }
  return failed || inputs.failed ? kFailed : kDone;
}

}  // namespace ringside::cli
