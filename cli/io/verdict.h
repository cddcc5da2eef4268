// How `analyze` and `why` give a report.
#pragma once

#include "analysis/report/report.h"
#include "cli/io/verdict_options.h"

namespace ringside::cli {

analysis::HeatMaps heat_maps_for(const VerdictOptions& options);
// Prints it, and writes its page, but over none of the `inputs`. Returns the exit code.
int give_verdict(const analysis::Report& report, const VerdictOptions& options,
                 const std::vector<std::string>& inputs);

}  // namespace ringside::cli
