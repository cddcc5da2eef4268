#include "cli/options/shared.h"

namespace ringside::cli {

Command add_top(CLI::App& app) {
  const auto parsed = std::make_shared<TopOptions>();
  TopOptions& options = *parsed;
  CLI::App& command = *app.add_subcommand("top", "Watch this host's ranks, with stuck ones first");
  add_period_option(command, "--interval", options.interval, 100 * kMillisecond, "Default: 1s");
  command.add_flag("--once", options.once, "Print it once, as it does into a pipe");
  command.add_flag("--json", options.json, "Once, with a JSON object on each line");
  command.footer("Example:\n  ringside top --interval 5s");
  return {&command, [parsed] { return top(*parsed); }};
}

}  // namespace ringside::cli
