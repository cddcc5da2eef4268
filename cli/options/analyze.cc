#include "cli/options/shared.h"

namespace ringside::cli {

Command add_analyze(CLI::App& app) {
  const auto parsed = std::make_shared<AnalyzeOptions>();
  AnalyzeOptions& options = *parsed;
  CLI::App& command = *app.add_subcommand("analyze", "Name the rank or link that slows or hangs a job");
  command
      .add_option("PATH", options.paths,
                  "Traces, dumps, sample maps or `samples --json` files of all ranks; folders or archives of "
                  "them; or -")
      ->required();
  command.add_option("--baseline", options.baseline, "Also show what changed from this good run")
      ->type_name("PATH")
      ->allow_extra_args(false);
  add_verdict_options(command, options);
  add_topology_option(command, options.topology);
  command.footer("Example:\n  ringside analyze ringside-traces --html report.html");
  return {&command, [parsed] { return analyze(*parsed); }};
}

}  // namespace ringside::cli
