// Options that several commands have.
#pragma once

#include "cli/io/values.h"
#include "cli/options/parsers.h"
#include "common/base/text.h"

namespace ringside::cli {

constexpr Nanos kLongestWait = 24 * 3600 * kSecond;

// An option whose text `parse` turns into a value, or refuses as not being `expected`.
template <typename Value, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, Value& value, Parse parse,
                        const std::string& expected, const std::string& help) {
  const auto take = [=, &value](const std::string& text) {
    const auto parsed = parse(text);
    if (!parsed) throw CLI::ValidationError(name, "'" + printable(text) + "' is not " + expected);
    value = *parsed;
  };
  return command.add_option_function<std::string>(name, take, help);
}

template <typename Value>
CLI::Option* add_moment_option(CLI::App& command, const std::string& name, Value& unix_time,
                               const std::string& help) {
  return add_parsed(command, name, unix_time, parse_past_moment,
                    "a time, such as 03:10, 15m for that long ago, 2026-01-31T14:30:05Z or Unix seconds",
                    help)
      ->type_name("TIME");
}
void add_time_option(CLI::App& command, const std::string& name, Nanos& time, const std::string& help);
// From `least` to kLongestWait.
void add_period_option(CLI::App& command, const std::string& name, Nanos& time, Nanos least,
                       const std::string& help);
void add_size_option(CLI::App& command, const std::string& name, std::uint64_t& bytes,
                     const std::string& help);

void add_map_options(CLI::App& command, MapOptions& options);
void add_verdict_options(CLI::App& command, VerdictOptions& options);
void add_topology_option(CLI::App& command, std::string& path);
// Returns --prometheus.
CLI::Option* add_prometheus_options(CLI::App& command, FleetOptions& options, const std::string& help);
void add_tls_options(CLI::App& command, FleetOptions& options);
void add_owner_options(CLI::App& command, FleetOptions& options);
// Returns --token-file.
CLI::Option* add_fleet_options(CLI::App& command, FleetOptions& options);
void add_server_options(CLI::App& command, ServerOptions& options, const std::string& default_address);

}  // namespace ringside::cli
