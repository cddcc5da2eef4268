// The report is JSON first, as docs/formats.md describes it. The text and the page show that JSON.
#pragma once

#include "cli/job/job.h"
#include "cli/output.h"

namespace ringside::cli {

Json make_report(const std::deque<Job>& jobs, bool with_heat_map);
// What differs between the last job of each report.
Json changes_between(const Json& baseline, const Json& report);

void print_report(const Json& report);

// For a row of the report's "operations": such as "1 MiB", or "1 MiB+" for a class of sizes.
std::string size_text(const Json& operation);

}  // namespace ringside::cli
