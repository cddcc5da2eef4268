#include "cli/options/parsers.h"

namespace ringside::cli {

Command add_recover(CLI::App& app) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  const auto json = std::make_shared<bool>();
  CLI::App& command = *app.add_subcommand("recover", "Make a whole trace of one that was cut short");
  command.add_option("PATH", *paths, ".partial files, or folders of them")->required();
  command.add_flag("--json", *json, "A JSON object on each line");
  command.footer("Example:\n  ringside recover ringside-traces");
  return {&command, [paths, json] { return recover(*paths, *json); }};
}

}  // namespace ringside::cli
