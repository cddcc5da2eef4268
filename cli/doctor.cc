#include <nlohmann/json.hpp>

#include "analysis/text/table.h"
#include "cli/doctor/checks.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"

namespace ringside::cli {

int doctor(const DoctorOptions& options) {
  const Settings settings = read_settings();
  const LocalAgent agent = find_local_agent(settings);
  Checks checks = job_checks(settings, options, agent.runs());
  std::ranges::move(agent_checks(agent, options), std::back_inserter(checks));
  for (const auto& [name, check] : checks) {
    const std::string status = std::array{"ok", "warn", "fail"}[check.status];
    if (options.json) {
      print_json({{"check", name},
                  {"status", status},
                  {"found", check.found},
                  {"mend", check.mend.empty() ? Json() : Json(check.mend)}});
      continue;
    }
    const Table table({-4, -13, 0});
    print_line(table.line({status, name, check.found}));
    if (!check.mend.empty()) print_line(table.line({"", "", "mend: " + check.mend}));
  }
  return std::ranges::any_of(checks, [](const auto& one) { return one.second.status == Check::kFail; })
             ? kFailed
             : kDone;
}

}  // namespace ringside::cli
