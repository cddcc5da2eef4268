#include "cli/options/parsers.h"

namespace ringside::cli {

Command add_run(CLI::App& app, std::span<char* const> from_dashes) {
  struct Flags {
    bool trace = false, fabric = false;
  };
  const auto parsed = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("run", "Run a command with the plugin loaded");
  command.add_flag("--trace", parsed->trace, "Trace from start to exit, as RINGSIDE_TRACE=1 does");
  command.add_flag("--fabric", parsed->fabric, "Also record libfabric's operations, as on EFA and Slingshot");
  command.prefix_command()->footer(
      "Example, with the command last:\n  ringside run --trace -- torchrun --nproc-per-node 8 train.py");
  const auto run_job = [parsed, from_dashes, &command] {
    std::vector<std::string> words = command.remaining();
    words.insert(words.end(), from_dashes.begin() + (!from_dashes.empty() && words.empty()),
                 from_dashes.end());
    return run(words, parsed->trace, parsed->fabric);
  };
  return {&command, run_job};
}

}  // namespace ringside::cli
