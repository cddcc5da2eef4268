#include "cli/options/shared.h"

namespace ringside::cli {
namespace {

std::optional<Shard> parse_shard(const std::string& text) {
  const std::size_t slash = text.find('/');
  Shard shard;
  const bool is_pair = slash != std::string::npos && text.find('-') == std::string::npos &&
                       CLI::detail::lexical_cast(std::string(trimmed(text.substr(0, slash))), shard.index) &&
                       CLI::detail::lexical_cast(std::string(trimmed(text.substr(slash + 1))), shard.count);
  return is_pair && shard.count > 0 && shard.index <= shard.count ? std::optional(shard) : std::nullopt;
}

}  // namespace

Command add_watch(CLI::App& app) {
  const auto parsed = std::make_shared<WatchOptions>();
  WatchOptions& options = *parsed;
  CLI::App& command =
      *app.add_subcommand("watch", "Keep judging a cluster's running jobs, and serve the findings");
  add_fleet_options(command, options.fleet)->required();
  options.server.listen = "127.0.0.1:9744";
  add_server_options(command, options.server, options.server.listen);
  command.add_option("--url", options.url, "Where users reach this server, for the links in alerts")
      ->type_name("URL");
  command.add_option("--reports-dir", options.reports_dir, "Keep each finding's report here, for 30 days")
      ->type_name("FOLDER");
  add_period_option(command, "--interval", options.interval, 100 * kMillisecond,
                    "Between rounds. Default: 5s");
  add_period_option(command, "--window", options.window, 2 * kSecond,
                    "How much of the past is judged; ten steps or more. Default: 30s");
  add_parsed(command, "--shard", options.shard, parse_shard, "a shard, such as 1/4",
             "Judge only this part of the jobs")
      ->type_name("I/N");
  command.add_flag("--trace", options.traces, "Trace a job for 2 s at each new finding");
  command.final_callback([&options] {
    if (options.fleet.hosts.empty() && options.fleet.prometheus.url.empty())
      throw CLI::RequiredError("--hosts or --prometheus");
    options.server.token_file = options.fleet.token_file;
  });
  command.footer(
      "Example:\n  ringside watch --prometheus http://prometheus:9090 --token-file token --listen "
      "0.0.0.0:9744");
  return {&command, [parsed] { return watch(*parsed); }};
}

}  // namespace ringside::cli
