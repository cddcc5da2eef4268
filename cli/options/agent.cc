#include "cli/options/shared.h"
#include "common/base/settings.h"
#include "history/budget.h"

namespace ringside::cli {
namespace {

constexpr const char* kDefaultAddress = "127.0.0.1:9743";

}  // namespace

Command add_agent(CLI::App& app) {
  const auto parsed = std::make_shared<AgentOptions>();
  AgentOptions& options = *parsed;
  CLI::App& command =
      *app.add_subcommand("agent", "Serve this node's metrics and history, and give its jobs BPF maps");
  add_server_options(command, options, std::string(kDefaultAddress) + ", or none with --textfile");
  command
      .add_option("--token-file", options.token_file,
                  "Answer `why` and `watch` over the network, if they bring this token")
      ->type_name("FILE");
  command.add_option("--history-dir", options.history_dir, "Keep 7 days of history here")
      ->type_name("FOLDER");
  const auto parse_history_size = [](const std::string& text) {
    const auto size = parse_size(text);
    return size >= history::kSmallestHistory ? size : std::nullopt;
  };
  add_parsed(command, "--history-size", options.history_bytes, parse_history_size,
             "a size from 1MiB, such as 4GiB", "Default: 1GiB")
      ->type_name("SIZE");
  command
      .add_option("--textfile", options.textfile, "Write the metrics to this .prom file, for node_exporter")
      ->type_name("FILE");
  add_period_option(command, "--textfile-interval", options.textfile_interval, kSecond, "Default: 15s");
  command.add_option("--sysfs", options.sysfs, "Where the host's NICs are described. Default: /sys")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("FOLDER");
  command.add_option("--node", options.node,
                     "This machine's name, as its scheduler has it. Default: its host name");
  add_period_option(command, "--expire", options.expire, kSecond,
                    "How long series outlast their process. Default: 5m");
  command.add_option("--max-series", options.max_series, "A user may have half, and a process a sixteenth")
      ->check(CLI::Range(1000, 10'000'000))
      ->capture_default_str();
  command.add_option("--maps-per-user", options.maps_per_user, "BPF maps, of 4 MiB each")
      ->check(CLI::Range(1, 2048))
      ->capture_default_str();
  command
      .add_option("--max-maps", options.max_maps,
                  "For all users. Default: 512, or --maps-per-user if that is more")
      ->check(CLI::Range(1, 65536));
  command
      .add_option("--samples-dir", options.samples_dir, "Also append every sample to JSON-lines files here")
      ->type_name("FOLDER");
  add_size_option(command, "--samples-file-size", options.samples_file_bytes, "Default: 100MiB");
  command.add_option("--samples-files", options.samples_files, "How many to keep, shared evenly among users")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  command.final_callback([&options] {
    if (options.listen.empty() && options.textfile.empty()) options.listen = kDefaultAddress;
  });
  command.footer("Example:\n  ringside agent --listen 0.0.0.0:9743");
  return {&command, [parsed] { return agent(*parsed); }};
}

}  // namespace ringside::cli
