#include "common/base/settings.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/io/output.h"
#include "cli/options/commands.h"

namespace ringside::cli {

int print_settings(bool json) {
  if (!json) {
    print_line("| variable | default | takes | meaning |");
    print_line("|---|---|---|---|");
  }
  for (const SettingSpec& spec : setting_specs()) {
    if (json) {
      print_json({{"name", spec.name},
                  {"default", spec.default_value},
                  {"takes", spec.accepts},
                  {"meaning", spec.meaning}});
    } else {
      print_line(fmt::format("| `{}` | `{}` | {} | {} |", spec.name, spec.default_value, spec.accepts,
                             spec.meaning));
    }
  }
  const Settings settings = read_settings();
  for (const std::string& problem : settings.problems) complain(problem);
  return settings.problems.empty() ? kDone : kFailed;
}

}  // namespace ringside::cli
