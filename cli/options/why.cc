#include "cli/options/shared.h"

namespace ringside::cli {

Command add_why(CLI::App& app) {
  const auto parsed = std::make_shared<WhyOptions>();
  WhyOptions& options = *parsed;
  CLI::App& command =
      *app.add_subcommand("why", "Say why a job is or was slow or stuck, with no trace; or list the jobs");
  add_verdict_options(command, options);
  command.add_option("--baseline", options.baseline, "Also show what changed from this earlier job")
      ->type_name("NAME");
  add_fleet_options(command, options.fleet);
  command.get_option("--prometheus")->excludes("--hosts");
  add_owner_options(command, options.fleet);
  command
      .add_option("--exec", options.fleet.exec,
                  "Reach each host with this command, such as 'ssh {host}', and no token")
      ->type_name("COMMAND");
  command
      .add_option("--history-dir", options.fleet.history_dir,
                  "Read this history, in place of asking this host's agent")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("FOLDER")
      ->excludes("--hosts", "--prometheus", "--exec");
  command.add_option("--export", options.exported)->group("");
  command.footer(
      "Examples:\n  ringside why --job 4242 --from 03:00 --to 03:20 --exec 'ssh {host}'\n"
      "  ringside why --job train --hosts 'gpu[01-16]' --token-file token --html report.html");
  return {&command, [parsed] { return why(*parsed); }};
}

}  // namespace ringside::cli
