// The ranking of a fleet, for people and for programs. docs/formats.md describes the JSON.
#pragma once

#include "analysis/ledger/ranking.h"

namespace ringside::analysis {

// Safe for a terminal. For one host, the first line says whether it should stay out, and why.
std::string fleet_text(const FleetReport& report);
// One line.
std::string fleet_json(const FleetReport& report);
// One page, which needs no network.
std::string fleet_html(const FleetReport& report);

}  // namespace ringside::analysis
