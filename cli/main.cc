#include <CLI/CLI.hpp>

#include "analysis/detect/findings.h"
#include "cli/commands.h"
#include "cli/fleet/hosts.h"
#include "cli/io/output.h"
#include "cli/io/values.h"
#include "common/base/process.h"
#include "common/base/settings.h"
#include "common/base/text.h"
#include "config.h"

using namespace ringside::cli;
using ringside::control::Switch;
using ringside::control::Verb;

namespace {

constexpr const char* kDefaultAddress = "127.0.0.1:9743";
constexpr ringside::Nanos kLongestWait = 24 * 3600 * ringside::kSecond;

void add_map_options(CLI::App& command, MapOptions& options) {
  command.add_option("PATH", options.paths,
                     "Maps, or folders of them. Default: RINGSIDE_BPF_DIR and RINGSIDE_RUN_DIR");
  command.add_option("--pid", options.pids, "Only these processes")->delimiter(',')->allow_extra_args(false);
  command.add_flag("--json", options.json, "A JSON object on each line");
}

std::pair<int, int> rank_range(const std::string& text) {
  const std::size_t dash = text.find('-');
  std::pair<int, int> range;
  if (!CLI::detail::lexical_cast(std::string(ringside::trimmed(text.substr(0, dash))), range.first) ||
      !CLI::detail::lexical_cast(std::string(ringside::trimmed(text.substr(dash + 1))), range.second) ||
      range.second < range.first)
    throw CLI::ValidationError("--ranks", "'" + text + "' is not a rank or a range, such as 37 or 0-7");
  return range;
}

// An option whose text `parse` turns into a value, or refuses as not being `expected`.
template <typename Value, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, Value& value, Parse parse,
                        const std::string& expected, const std::string& help) {
  const auto take = [=, &value](const std::string& text) {
    const auto parsed = parse(text);
    if (!parsed) throw CLI::ValidationError(name, "'" + ringside::printable(text) + "' is not " + expected);
    value = *parsed;
  };
  return command.add_option_function<std::string>(name, take, help);
}

void add_time_option(CLI::App& command, const std::string& name, ringside::Nanos& time,
                     const std::string& help) {
  add_parsed(command, name, time, ringside::parse_duration, "a time, such as 250ms, 30s or 5m", help)
      ->type_name("TIME");
}

void add_period_option(CLI::App& command, const std::string& name, ringside::Nanos& time,
                       ringside::Nanos least, const std::string& help) {
  const auto parse = [least](const std::string& text) {
    const auto parsed = ringside::parse_duration(text);
    return parsed >= least && parsed <= kLongestWait ? parsed : std::nullopt;
  };
  add_parsed(command, name, time, parse,
             "a time from " + std::to_string(least / ringside::kMillisecond) + "ms to 24h, such as 2s or 5m",
             help)
      ->type_name("TIME");
}

void add_size_option(CLI::App& command, const std::string& name, std::uint64_t& bytes,
                     const std::string& help) {
  const auto parse = [](const std::string& text) {
    const auto parsed = ringside::parse_size(text);
    return parsed >= ringside::kSmallestTraceLimit ? parsed : std::nullopt;
  };
  add_parsed(command, name, bytes, parse, "a size from 64KiB, such as 500MiB", help)->type_name("SIZE");
}

void add_verdict_options(CLI::App& command, VerdictOptions& options) {
  command.add_option("--html", options.html, "Also write a page with charts")->type_name("FILE");
  command.add_option("--job", options.job, "Only the jobs of this name")->type_name("NAME");
  const std::string past =
      "a time, such as 03:10, 15m for that long ago, 2026-01-31T14:30:05Z or Unix seconds";
  add_parsed(command, "--from", options.from, parse_past_moment, past,
             "Only from this time of day, date and time, Unix second, or this long ago")
      ->type_name("TIME");
  add_parsed(command, "--to", options.to, parse_past_moment, past, "Only up to then")->type_name("TIME");
  command.final_callback([&options] {
    if (options.from >= options.to) throw CLI::ValidationError("--from", "it must be before --to");
  });
  std::vector<std::string> kinds = ringside::analysis::Finding::kinds();
  kinds.insert(kinds.begin(), "any");
  command.add_option("--fail-on", options.fail_on, "Exit with 3 if there is such a finding")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::IsMember(kinds, CLI::ignore_case));
  command.add_flag("--json", options.json, "Print one JSON object");
}

CLI::App& add_analyze(CLI::App& app, AnalyzeOptions& options) {
  CLI::App& command = *app.add_subcommand("analyze", "Name the rank or link that slows or hangs a job");
  command
      .add_option("PATH", options.paths,
                  "Traces, dumps, sample maps or `samples --json` files of all ranks; folders or archives of "
                  "them; or -")
      ->required();
  command.add_option("--baseline", options.baseline, "Also show what changed from this good run")
      ->type_name("PATH")
      ->allow_extra_args(false);
  add_verdict_options(command, options);
  return *command.footer("Example:\n  ringside analyze ringside-traces --html report.html");
}

CLI::Option* add_fleet_options(CLI::App& command, FleetOptions& options) {
  const auto take_hosts = [&options](const std::vector<std::string>& lists) {
    try {
      options.hosts = hosts_in(CLI::detail::join(lists));
    } catch (const std::runtime_error& error) {
      throw CLI::ValidationError("--hosts", ringside::printable(error.what()));
    }
    if (options.hosts.empty()) throw CLI::ValidationError("--hosts", "the list is empty");
  };
  CLI::Option* hosts = command
                           .add_option_function<std::vector<std::string>>(
                               "--hosts", take_hosts, "Their agents are asked, such as gpu[01-16],login:9743")
                           ->type_name("HOST[:PORT],...");
  command
      .add_option("--prometheus", options.prometheus, "Find the hosts in this Prometheus or VictoriaMetrics")
      ->type_name("URL")
      ->excludes(hosts);
  command.add_flag("--tls", options.tls,
                   "The agents have --tls-certificate, from an authority that this host trusts");
  command.add_option("--tls-ca", options.tls_ca, "The same, and this PEM file vouches for them")
      ->check(CLI::ExistingFile.description(""))
      ->type_name("FILE");
  add_period_option(command, "--timeout", options.timeout, 100 * ringside::kMillisecond,
                    "How long a host may take to answer. Default: 10s");
  return command.add_option("--token-file", options.token_file, "The agents' token")->type_name("FILE");
}

CLI::App& add_why(CLI::App& app, WhyOptions& options) {
  CLI::App& command =
      *app.add_subcommand("why", "Say why a job is or was slow or stuck, with no trace; or list the jobs");
  add_verdict_options(command, options);
  add_fleet_options(command, options.fleet);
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
  return *command.footer(
      "Examples:\n  ringside why --job 4242 --from 03:00 --to 03:20 --exec 'ssh {host}'\n"
      "  ringside why --job train --hosts 'gpu[01-16]' --token-file token --html report.html");
}

void add_server_options(CLI::App& command, ServerOptions& options, const std::string& default_address) {
  add_parsed(command, "--listen", options.listen, parse_address, "an address, such as 127.0.0.1:9743",
             "Default: " + default_address)
      ->type_name("[HOST:]PORT");
  command
      .add_option("--tls-certificate", options.tls_certificate,
                  "Use the certificate and key in this PEM file, and not one made from the token")
      ->type_name("FILE");
}

std::optional<Shard> parse_shard(const std::string& text) {
  const std::size_t slash = text.find('/');
  Shard shard;
  const bool is_pair =
      slash != std::string::npos && text.find('-') == std::string::npos &&
      CLI::detail::lexical_cast(std::string(ringside::trimmed(text.substr(0, slash))), shard.index) &&
      CLI::detail::lexical_cast(std::string(ringside::trimmed(text.substr(slash + 1))), shard.count);
  return is_pair && shard.count > 0 && shard.index <= shard.count ? std::optional(shard) : std::nullopt;
}

CLI::App& add_watch(CLI::App& app, WatchOptions& options) {
  CLI::App& command =
      *app.add_subcommand("watch", "Keep judging a cluster's running jobs, and serve the findings");
  add_fleet_options(command, options.fleet)->required();
  options.server.listen = "127.0.0.1:9744";
  add_server_options(command, options.server, options.server.listen);
  command.add_option("--url", options.url, "Where users reach this server, for the links in alerts")
      ->type_name("URL");
  add_period_option(command, "--interval", options.interval, 100 * ringside::kMillisecond,
                    "Between rounds. Default: 5s");
  add_period_option(command, "--window", options.window, 2 * ringside::kSecond,
                    "How much of the past is judged; ten steps or more. Default: 30s");
  add_parsed(command, "--shard", options.shard, parse_shard, "a shard, such as 1/4",
             "Judge only this part of the jobs")
      ->type_name("I/N");
  command.add_flag("--trace", options.traces, "Trace a job for 2 s at each new finding");
  command.final_callback([&options] {
    if (options.fleet.hosts.empty() && options.fleet.prometheus.empty())
      throw CLI::RequiredError("--hosts or --prometheus");
    options.server.token_file = options.fleet.token_file;
  });
  return *command.footer(
      "Example:\n  ringside watch --prometheus http://prometheus:9090 --token-file token --listen "
      "0.0.0.0:9744");
}

CLI::App& add_trigger(CLI::App& app, const char* name, const char* help, Verb verb, TriggerOptions& options) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.preparse_callback([verb, &options](std::size_t) { options.request.verb = verb; });
  CLI::Option* pids = command.add_option("--pid", options.pids, "Only these processes")->delimiter(',');
  CLI::Option* jobs = command.add_option("--job", options.jobs, "Only the processes of these jobs");
  command.add_flag("--all")
      ->description("Every process that this user may reach, which is the default")
      ->excludes(pids, jobs);
  const auto parse_at = [](const std::string& text) {
    const auto moment = parse_moment(text);
    return moment <= ringside::unix_now() + kLongestWait ? moment : std::nullopt;
  };
  add_parsed(command, "--at", options.at, parse_at,
             "a time in the next 24 hours, such as 14:30:05, 2026-01-31T14:30:05Z or Unix seconds",
             "Wait until this time of day, date and time, or Unix second")
      ->type_name("TIME");
  add_time_option(command, "--timeout", options.timeout,
                  "How long a process may take to answer. Default: 10s");
  if (verb != Verb::kSet)
    command.add_option("-o,--output", options.folder, "Default: each job's RINGSIDE_OUTPUT_DIR")
        ->type_name("FOLDER");
  command.add_flag("--json", options.json, "A JSON object on each line");
  return command;
}

void add_triggers(CLI::App& app, TriggerOptions& options) {
  ringside::control::Request& request = options.request;
  CLI::App& trace =
      add_trigger(app, "trace", "Trace running processes, and wait for their files", Verb::kTrace, options);
  request.duration = 2 * ringside::kSecond;
  add_period_option(trace, "--duration", request.duration, ringside::kMillisecond, "Default: 2s");
  add_parsed(trace, "--events", request.events, ringside::parse_event_set,
             "a list of " + ringside::event_set_syntax(), "Kinds to record besides the job's RINGSIDE_EVENTS")
      ->type_name("KINDS");
  add_size_option(trace, "--max-size", request.max_bytes,
                  "For each file. Default: the job's RINGSIDE_TRACE_MAX_SIZE");
  trace.footer(
      "Example:\n  pdsh -w 'gpu[01-16]' ringside trace --job 4242 --duration 5s --at $(($(date +%s) + 5))");

  add_trigger(app, "dump", "Make running processes write their recent history and open operations",
              Verb::kDump, options)
      .footer("Example:\n  ringside dump --job 4242 -o /shared/dumps");

  CLI::App& set =
      add_trigger(app, "set", "Change the sample weight of running processes, or pause them; or show both",
                  Verb::kSet, options);
  set.add_option("--sample-weight", request.sample_weight, "Keep one event in N; 0 keeps none")
      ->check(CLI::Range(0U, ringside::kLargestWeight))
      ->each([&request](const std::string&) { request.sets_weight = 1; });
  CLI::Option* pause = set.add_flag_callback(
      "--pause", [&request] { request.recording = Switch::kPause; },
      "Stop totals, samples and network events");
  set.add_flag_callback(
         "--resume", [&request] { request.recording = Switch::kResume; }, "Start them again")
      ->excludes(pause);
  set.footer("Example:\n  ringside set --job 4242 --sample-weight 10");
}

CLI::App& add_agent(CLI::App& app, AgentOptions& options) {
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
    const auto parsed = ringside::parse_size(text);
    return parsed >= kSmallestHistory ? parsed : std::nullopt;
  };
  add_parsed(command, "--history-size", options.history_bytes, parse_history_size,
             "a size from 1MiB, such as 4GiB", "Default: 1GiB")
      ->type_name("SIZE");
  command
      .add_option("--textfile", options.textfile, "Write the metrics to this .prom file, for node_exporter")
      ->type_name("FILE");
  add_period_option(command, "--textfile-interval", options.textfile_interval, ringside::kSecond,
                    "Default: 15s");
  command.add_option("--sysfs", options.sysfs, "Where the host's NICs are described. Default: /sys")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("FOLDER");
  options.node = ringside::host_name();
  command.add_option("--node", options.node, "This node's name. Default: its host name");
  add_period_option(command, "--expire", options.expire, ringside::kSecond,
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
  return *command.footer("Example:\n  ringside agent --listen 0.0.0.0:9743");
}

CLI::App& add_credentials(CLI::App& app, CredentialsOptions& options) {
  CLI::App& command = *app.add_subcommand(
      "credentials", "Write what Prometheus and browsers need to trust the agents and `watch`");
  command.add_option("FOLDER", options.folder, "Gets metrics-token and authority.pem")->required();
  command.add_option("--token-file", options.token_file, "The agents' token")->type_name("FILE")->required();
  command
      .add_option("--watch-host", options.watch_host,
                  "Also write browser-authority.pem, which vouches only for `watch` on this host")
      ->type_name("NAME");
  return *command.footer("Example:\n  ringside credentials /etc/prometheus/ringside --token-file token");
}

CLI::App& add_doctor(CLI::App& app, DoctorOptions& options) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Check this host and environment, and say how to fix them");
  command.add_option("--nccl", options.nccl, "The job's libnccl.so.2. Default: Python's, or the loader's")
      ->type_name("FILE");
  command.add_option("--python", options.python, "The job's Python. Default: python3")->type_name("FILE");
  command
      .add_option("--token-file", options.token_file,
                  "The token to check. Default: that of this host's agent")
      ->type_name("FILE");
  command.add_option("--watch", options.watch, "Also ask the `ringside watch` at this address")
      ->type_name("HOST[:PORT]");
  command.add_flag("--json", options.json, "A JSON object on each line");
  return *command.footer("Example:\n  ringside run -- ringside doctor");
}

CLI::App& add_top(CLI::App& app, TopOptions& options) {
  CLI::App& command = *app.add_subcommand("top", "Watch this host's ranks, with stuck ones first");
  add_period_option(command, "--interval", options.interval, 100 * ringside::kMillisecond, "Default: 1s");
  command.add_flag("--once", options.once, "Print it once, as it does into a pipe");
  command.add_flag("--json", options.json, "Once, with a JSON object on each line");
  return *command.footer("Example:\n  ringside top --interval 5s");
}

CLI::App& add_merge(CLI::App& app, MergeOptions& options) {
  CLI::App& command = *app.add_subcommand("merge", "Make one Perfetto timeline of all ranks");
  command
      .add_option("PATH", options.paths,
                  "Traces, dumps and PyTorch traces; folders or archives of them; or -")
      ->required();
  command.add_option("-o,--output", options.output, "Compressed if it ends in .gz")
      ->type_name("FILE")
      ->required();
  const auto add_ranks = [&options](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(options.selection.ranks), rank_range);
  };
  command
      .add_option_function<std::vector<std::string>>("--ranks,--rank", add_ranks,
                                                     "Only these, such as 0-7,37")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--comm", options.selection.comms, "Only these communicators, by name or hash")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_time_option(command, "--from", options.selection.from, "Only from this long after the first event");
  add_time_option(command, "--to", options.selection.to, "Only up to this long after the first event");
  const auto set_detail = [&options](const std::string& name) {
    if (name == "collectives") options.selection.detail = ringside::analysis::Detail::kCollectives;
    if (name == "channels") options.selection.detail = ringside::analysis::Detail::kChannels;
  };
  command
      .add_option_function<std::string>("--detail", set_detail,
                                        "How deep to go. Default: steps, which is all")
      ->transform(CLI::IsMember({"collectives", "channels", "steps"}, CLI::ignore_case));
  command.add_flag("--json", options.json, "Print one JSON object");
  return *command.footer(
      "Example:\n  ringside merge ringside-traces -o job.json --ranks 32-39 --from 2s --to 3s");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Ringside, an NCCL profiler that stays loaded in every job.", "ringside");
  app.set_version_flag("--version", PACKAGE_STRING);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n"
      "  ringside run -- torchrun --nproc-per-node 8 train.py\n"
      "  ringside why --job 4242 --exec 'ssh {host}'\n"
      "  ringside analyze ringside-traces");

  std::vector<std::string> words;
  bool trace = false, fabric = false, json = false;
  CLI::App& run_command = *app.add_subcommand("run", "Run a command with the plugin loaded");
  run_command.add_flag("--trace", trace, "Trace from start to exit, as RINGSIDE_TRACE=1 does");
  run_command.add_flag("--fabric", fabric, "Also record libfabric's operations, as on EFA and Slingshot");
  run_command.prefix_command()->footer(
      "Example, with the command last:\n  ringside run --trace -- torchrun --nproc-per-node 8 train.py");

  WhyOptions asking;
  const CLI::App& why_command = add_why(app, asking);
  AnalyzeOptions analysis;
  const CLI::App& analyze_command = add_analyze(app, analysis);
  MergeOptions merging;
  const CLI::App& merge_command = add_merge(app, merging);

  SamplesOptions samples;
  CLI::App& samples_command =
      *app.add_subcommand("samples", "Print the samples of this host's jobs, running or ended");
  add_map_options(samples_command, samples);
  samples_command.add_flag("-f,--follow", samples.follow,
                           "Keep printing new samples, from new processes too");
  samples_command.add_option("--kind", samples.kinds, "Only these kinds")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(
          CLI::IsMember({"coll", "p2p", "proxy_op", "proxy_step", "kernel", "fabric"}, CLI::ignore_case));
  samples_command.add_option("--last", samples.last, "Start with only the latest N")
      ->check(CLI::PositiveNumber);
  samples_command.footer("Example:\n  ringside samples --follow --kind coll,p2p");

  MapOptions status;
  CLI::App& status_command =
      *app.add_subcommand("status", "Print each process's totals, losses and open operations");
  add_map_options(status_command, status);
  std::string save_in;
  status_command
      .add_option("--save", save_in, "Also copy each map into this folder, as a file that `analyze` reads")
      ->type_name("FOLDER");

  status_command.footer("Example:\n  srun ringside status --save /shared/maps");

  TriggerOptions triggering;
  add_triggers(app, triggering);
  TopOptions viewing;
  const CLI::App& top_command = add_top(app, viewing);
  AgentOptions serving;
  const CLI::App& agent_command = add_agent(app, serving);
  WatchOptions watching;
  const CLI::App& watch_command = add_watch(app, watching);

  CredentialsOptions credentials;
  const CLI::App& credentials_command = add_credentials(app, credentials);
  DoctorOptions checking;
  const CLI::App& doctor_command = add_doctor(app, checking);

  CLI::App& recover_command = *app.add_subcommand("recover", "Make a whole trace of one that was cut short");
  recover_command.add_option("PATH", words, ".partial files, or folders of them")->required();
  recover_command.add_flag("--json", json, "A JSON object on each line");
  recover_command.footer("Example:\n  ringside recover ringside-traces");

  app.add_subcommand("settings", "Describe the environment variables, and check those that are set")
      ->footer("Example:\n  RINGSIDE_HANG_TIMEOUT=90s ringside settings")
      ->add_flag("--json", json, "A JSON object on each line");

  // What follows "--" in `run` is the job's own command line, which must reach it untouched.
  char** const end = argv + argc;
  char** const dashes =
      argc > 1 && std::string_view(argv[1]) == "run" ? std::find(argv, end, std::string_view("--")) : end;
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }
  if (run_command) {
    words = run_command.remaining();
    words.insert(words.end(), dashes + (dashes != end && words.empty()), end);
    return run(words, trace, fabric);
  }
  if (triggering.request.verb != Verb{}) return trigger(triggering);
  if (top_command) return top(viewing);
  if (agent_command) return agent(serving);
  if (why_command) return why(asking);
  if (watch_command) return watch(watching);
  if (credentials_command) return write_credentials(credentials);
  if (doctor_command) return doctor(checking);
  if (analyze_command) return analyze(analysis);
  if (merge_command) return merge(merging);
  if (samples_command) return print_samples(samples);
  if (status_command) return print_status(status, save_in);
  return recover_command ? recover(words, json) : print_settings(json);
}

}  // namespace

int main(int argc, char** argv) try {
  const int code = dispatch(argc, argv);
  flush_output();
  return code;
} catch (const std::exception& error) {
  complain(error.what());
  return kFailed;
}
