#include "cli/options/parsers.h"

namespace ringside::cli {

Command add_settings(CLI::App& app) {
  const auto json = std::make_shared<bool>();
  CLI::App& command =
      *app.add_subcommand("settings", "Describe the environment variables, and check those that are set");
  command.add_flag("--json", *json, "A JSON object on each line");
  command.footer("Example:\n  RINGSIDE_HANG_TIMEOUT=90s ringside settings");
  return {&command, [json] { return print_settings(*json); }};
}

}  // namespace ringside::cli
