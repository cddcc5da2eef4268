#include "cli/options/shared.h"

namespace ringside::cli {

Command add_status(CLI::App& app) {
  const auto parsed = std::make_shared<MapOptions>();
  const auto save_in = std::make_shared<std::string>();
  CLI::App& command =
      *app.add_subcommand("status", "Print each process's totals, losses and open operations");
  add_map_options(command, *parsed);
  command
      .add_option("--save", *save_in, "Also copy each map into this folder, as a file that `analyze` reads")
      ->type_name("FOLDER");
  command.footer("Example:\n  srun ringside status --save /shared/maps");
  return {&command, [parsed, save_in] { return print_status(*parsed, *save_in); }};
}

}  // namespace ringside::cli
