// A report, for people and for programs. docs/formats.md describes the JSON.
#pragma once

#include "analysis/report/report.h"
#include "analysis/text/json.h"

namespace ringside::analysis {

// Safe for a terminal.
std::string report_text(const Report& report);
// One line.
std::string report_json(const Report& report);
Json problems_json(const std::vector<FileProblem>& problems);
// One page, which needs no network.
std::string report_html(const Report& report);

}  // namespace ringside::analysis
