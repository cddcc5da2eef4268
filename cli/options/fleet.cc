#include "cli/options/shared.h"

namespace ringside::cli {
namespace {

std::optional<HostLimit> parse_host_limit(const std::string& text) {
  std::string number(trimmed(text));
  HostLimit limit{.is_share = number.ends_with('%')};
  if (limit.is_share) number.pop_back();
  if (!CLI::detail::lexical_cast(std::string(trimmed(number)), limit.amount)) return std::nullopt;
  const bool is_valid = limit.amount >= 0 && (limit.is_share ? limit.amount <= 100
                                                             : limit.amount <= HostLimit().amount &&
                                                                   limit.amount == std::floor(limit.amount));
  if (limit.is_share) limit.amount /= 100;
  return is_valid ? std::optional(limit) : std::nullopt;
}

}  // namespace

Command add_fleet(CLI::App& app) {
  const auto parsed = std::make_shared<RankingOptions>();
  RankingOptions& options = *parsed;
  CLI::App& command = *app.add_subcommand("fleet", "Rank a cluster's jobs and parts by lost GPU-hours");
  add_prometheus_options(command, options.fleet, "That scrapes `watch` and the agents")->required();
  command.add_option("--tls-ca", options.fleet.tls_ca, "This PEM file vouches for the database")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE");
  options.fleet.timeout = 120 * kSecond;
  add_period_option(command, "--timeout", options.fleet.timeout, 100 * kMillisecond,
                    "How long a query may take. Default: 2m");
  add_moment_option(
      command, "--from", options.from,
      "From this time of day, date and time, Unix second, or this long ago. Default: 7 days before --to");
  add_moment_option(command, "--to", options.to, "Up to then");
  command.add_flag("--json", options.json, "Print one JSON object");
  command.add_option("--html", options.html, "Also write a page, with a map of hosts against time")
      ->type_name("FILE");
  command.add_option("--host", options.host, "Only this host's record")
      ->check([](const std::string& name) { return trimmed(name).empty() ? "it is empty" : ""; })
      ->type_name("NAME");
  add_moment_option(command, "--repaired", options.repaired,
                    "That host may serve unless it was blamed after this")
      ->needs("--host");
  command
      .add_flag("--exclude-list", options.lists_hosts,
                "Print only the hosts that should stay out, for sbatch --exclude")
      ->excludes("--json", "--host");
  add_parsed(command, "--most-out", options.most_out, parse_host_limit,
             "a number of hosts or a share, such as 20 or 2%",
             "Only this many of the worst hosts stay out, or this share of those with an agent")
      ->type_name("N|N%");
  command
      .add_option("--fail-on", options.fail_on,
                  "Exit with 3 if a host should stay out, and with 4 if the ledger is missing or partial")
      ->transform(CLI::IsMember({"any"}, CLI::ignore_case));
  command.footer(
      "Examples:\n  ringside fleet --prometheus http://prometheus:9090 --from 12h --html fleet.html\n"
      "  sbatch --exclude=\"$(ringside fleet --prometheus http://prometheus:9090 --exclude-list)\" train.sh");
  return {&command, [parsed] { return rank_fleet(*parsed); }};
}

}  // namespace ringside::cli
