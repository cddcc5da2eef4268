#include "cli/options/shared.h"

#include "analysis/detect/findings.h"
#include "cli/fleet/hosts.h"
#include "common/base/settings.h"

namespace ringside::cli {

void add_time_option(CLI::App& command, const std::string& name, Nanos& time, const std::string& help) {
  add_parsed(command, name, time, parse_duration, "a time, such as 250ms, 30s or 5m", help)
      ->type_name("TIME");
}

void add_period_option(CLI::App& command, const std::string& name, Nanos& time, Nanos least,
                       const std::string& help) {
  const auto parse = [least](const std::string& text) {
    const auto parsed = parse_duration(text);
    return parsed >= least && parsed <= kLongestWait ? parsed : std::nullopt;
  };
  add_parsed(command, name, time, parse,
             "a time from " + std::to_string(least / kMillisecond) + "ms to 24h, such as 2s or 5m", help)
      ->type_name("TIME");
}

void add_size_option(CLI::App& command, const std::string& name, std::uint64_t& bytes,
                     const std::string& help) {
  const auto parse = [](const std::string& text) {
    const auto parsed = parse_size(text);
    return parsed >= kSmallestTraceLimit ? parsed : std::nullopt;
  };
  add_parsed(command, name, bytes, parse, "a size from 64KiB, such as 500MiB", help)->type_name("SIZE");
}

void add_map_options(CLI::App& command, MapOptions& options) {
  command.add_option("PATH", options.paths,
                     "Maps, or folders of them. Default: RINGSIDE_BPF_DIR and RINGSIDE_RUN_DIR");
  command.add_option("--pid", options.pids, "Only these processes")->delimiter(',')->allow_extra_args(false);
  command.add_flag("--json", options.json, "A JSON object on each line");
}

void add_verdict_options(CLI::App& command, VerdictOptions& options) {
  command.add_option("--html", options.html, "Also write a page with charts")->type_name("FILE");
  command.add_option("--job", options.job, "Only the jobs of this name")->type_name("NAME");
  add_moment_option(command, "--from", options.from,
                    "Only from this time of day, date and time, Unix second, or this long ago");
  add_moment_option(command, "--to", options.to, "Only up to then");
  command.final_callback([&options] {
    if (options.from >= options.to) throw CLI::ValidationError("--from", "it must be before --to");
  });
  std::vector<std::string> kinds = analysis::Finding::kinds();
  kinds.insert(kinds.begin(), "any");
  command
      .add_option("--fail-on", options.fail_on,
                  "Exit with 3 if there is such a finding, and with 4 if the data could not show one")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::IsMember(kinds, CLI::ignore_case));
  command.add_flag("--json", options.json, "Print one JSON object");
}

void add_topology_option(CLI::App& command, std::string& path) {
  command
      .add_option("--topology", path,
                  "Name switches, from a topology.conf or `kubectl get nodes -o json`. Default: Slurm's")
      ->type_name("FILE");
}

CLI::Option* add_prometheus_options(CLI::App& command, FleetOptions& options, const std::string& help) {
  CLI::Option* url = command.add_option("--prometheus", options.prometheus.url, help)->type_name("URL");
  command.add_option("--prometheus-token-file", options.prometheus.token_file, "Its bearer token")
      ->type_name("FILE")
      ->needs(url);
  const auto check_header = [](const std::string& header) {
    const bool is_header = header.find(':') != std::string::npos && printable(header) == header;
    return is_header ? "" : "it is not a header, such as 'X-Scope-OrgID: training'";
  };
  command
      .add_option("--prometheus-header", options.prometheus.headers,
                  "Such as 'X-Scope-OrgID: training', for a tenant")
      ->type_name("'NAME: VALUE'")
      ->allow_extra_args(false)
      ->check(check_header)
      ->needs(url);
  return url;
}

void add_tls_options(CLI::App& command, FleetOptions& options) {
  command.add_flag("--tls", options.tls,
                   "The agents have --tls-certificate, from an authority that this host trusts");
  command.add_option("--tls-ca", options.tls_ca, "The same, and this PEM file vouches for them")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE");
}

void add_owner_options(CLI::App& command, FleetOptions& options) {
  command
      .add_option("--authority", options.authority,
                  "To ask as yourself, with no token. Default: " + options.authority)
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE");
  command.add_option("--munge-socket", options.munge_socket, "If it is not MUNGE's default")
      ->type_name("FILE");
}

CLI::Option* add_fleet_options(CLI::App& command, FleetOptions& options) {
  const auto take_hosts = [&options](const std::vector<std::string>& lists) {
    try {
      options.hosts = hosts_in(CLI::detail::join(lists));
    } catch (const std::runtime_error& error) {
      throw CLI::ValidationError("--hosts", printable(error.what()));
    }
    if (options.hosts.empty()) throw CLI::ValidationError("--hosts", "the list is empty");
  };
  command
      .add_option_function<std::vector<std::string>>("--hosts", take_hosts,
                                                     "Their agents are asked, such as gpu[01-16],login:9743")
      ->type_name("HOST[:PORT],...");
  add_prometheus_options(command, options, "Find the hosts in this Prometheus or VictoriaMetrics");
  add_tls_options(command, options);
  add_topology_option(command, options.topology);
  add_period_option(command, "--timeout", options.timeout, 100 * kMillisecond,
                    "How long a host may take to answer. Default: 10s");
  return command.add_option("--token-file", options.token_file, "The agents' token")->type_name("FILE");
}

void add_server_options(CLI::App& command, ServerOptions& options, const std::string& default_address) {
  add_parsed(command, "--listen", options.listen, parse_address, "an address, such as 127.0.0.1:9743",
             "Default: " + default_address)
      ->type_name("[HOST:]PORT");
  command
      .add_option("--tls-certificate", options.tls_certificate,
                  "Use the certificate and key in this PEM file, and not one made from the token")
      ->type_name("FILE");
  command.add_option("--munge-socket", options.munge_socket, "If it is not MUNGE's default")
      ->type_name("FILE");
}

}  // namespace ringside::cli
