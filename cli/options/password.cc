#include "cli/options/shared.h"

namespace ringside::cli {

Command add_password(CLI::App& app) {
  const auto parsed = std::make_shared<PasswordOptions>();
  PasswordOptions& options = *parsed;
  CLI::App& command = *app.add_subcommand("password", "Print a password that opens only one user's jobs");
  CLI::Option* watch =
      command.add_option("--watch", options.watch, "Ask this `watch` for your own; MUNGE says who you are")
          ->type_name("HOST[:PORT]");
  add_owner_options(command, options.fleet);
  add_tls_options(command, options.fleet);
  CLI::Option* token =
      command.add_option("--token-file", options.fleet.token_file, "Or make one from the agents' token")
          ->type_name("FILE")
          ->excludes(watch);
  token->needs(
      command.add_option("--user", options.user, "For this user")->type_name("NAME|UID")->needs(token));
  command.final_callback([watch, token] {
    if (watch->empty() && token->empty()) throw CLI::RequiredError("--watch or --token-file");
  });
  command.footer(
      "Examples:\n  ringside password --watch head\n  ringside password --token-file token --user 1000");
  return {&command, [parsed] { return print_password(*parsed); }};
}

}  // namespace ringside::cli
