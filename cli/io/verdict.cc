#include "cli/io/verdict.h"

#include "analysis/render/render.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"

namespace ringside::cli {

analysis::HeatMaps heat_maps_for(const VerdictOptions& options) {
  return options.html.empty() ? analysis::HeatMaps::kLeaveOut : analysis::HeatMaps::kInclude;
}

bool give_verdict(const analysis::Report& report, const VerdictOptions& options,
                  const std::vector<std::string>& inputs) {
  print_rendered(options.json ? report_json(report) + "\n" : report_text(report));
  if (!options.html.empty()) {
    OutputFile page(options.html, inputs);
    page.write(report_html(report));
    page.commit();
  }
  const std::vector<std::string>& kinds = options.fail_on;
  return std::ranges::any_of(report.findings(), [&](const analysis::Report::JobsFinding& found) {
    return std::ranges::count(kinds, "any") + std::ranges::count(kinds, found.finding->kind()) > 0;
  });
}

}  // namespace ringside::cli
