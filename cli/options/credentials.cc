#include "cli/options/parsers.h"

namespace ringside::cli {

Command add_credentials(CLI::App& app) {
  const auto parsed = std::make_shared<CredentialsOptions>();
  CredentialsOptions& options = *parsed;
  CLI::App& command = *app.add_subcommand(
      "credentials", "Write what Prometheus and browsers need to trust the agents and `watch`");
  command.add_option("FOLDER", options.folder, "Gets metrics-token and authority.pem")->required();
  command.add_option("--token-file", options.token_file, "The agents' token")->type_name("FILE")->required();
  command
      .add_option("--watch-host", options.watch_host,
                  "Also write browser-authority.pem, which vouches only for `watch` on this host")
      ->type_name("NAME");
  command.footer("Example:\n  ringside credentials /etc/prometheus/ringside --token-file token");
  return {&command, [parsed] { return write_credentials(*parsed); }};
}

}  // namespace ringside::cli
