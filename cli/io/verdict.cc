#include "cli/io/verdict.h"

#include "analysis/render/render.h"
#include "cli/io/exit_codes.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"

namespace ringside::cli {

analysis::HeatMaps heat_maps_for(const VerdictOptions& options) {
  return options.html.empty() ? analysis::HeatMaps::kLeaveOut : analysis::HeatMaps::kInclude;
}

int give_verdict(const analysis::Report& report, const VerdictOptions& options,
                 const std::vector<std::string>& inputs) {
  print_rendered(options.json ? report_json(report) + "\n" : report_text(report));
  if (!options.html.empty()) {
    OutputFile page(options.html, inputs);
    page.write(report_html(report));
    page.commit();
  }
  const std::vector<std::string> kinds =
      std::ranges::count(options.fail_on, "any") > 0 ? analysis::Finding::kinds() : options.fail_on;
  for (const auto& [job, finding] : report.findings())
    if (std::ranges::count(kinds, finding->kind()) > 0) return kFound;
  for (const analysis::JobReport& job : report.jobs)
    for (const std::string& kind : kinds)
      if (!would_have_shown(kind, job.verdict)) return kCannotTell;
  return kDone;
}

}  // namespace ringside::cli
