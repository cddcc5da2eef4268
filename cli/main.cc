#include <CLI/CLI.hpp>

#include "base/settings.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "config.h"

using namespace ringside::cli;

namespace {

void add_map_options(CLI::App& command, MapOptions& options) {
  command.add_option("PATH", options.paths,
                     "Maps, or folders of them. Default: RINGSIDE_BPF_DIR and RINGSIDE_RUN_DIR");
  command.add_option("--pid", options.pids, "Only these processes")->delimiter(',')->allow_extra_args(false);
  command.add_flag("--json", options.json, "A JSON object on each line");
}

CLI::App& add_analyze(CLI::App& app, AnalyzeOptions& options) {
  CLI::App& command = *app.add_subcommand("analyze", "Name the rank or link that slows or hangs a job");
  command.add_option("PATH", options.paths, "Traces, dumps and sample maps of all ranks, or folders of them")
      ->required();
  command.add_option("--baseline", options.baseline, "Also show what changed from this good run")
      ->type_name("PATH")
      ->allow_extra_args(false);
  command.add_option("--html", options.html, "Also write a page with charts")->type_name("FILE");
  command.add_flag("--json", options.json, "Print one JSON object");
  return *command.footer("Example:\n  ringside analyze ringside-traces --html report.html");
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

void add_time_option(CLI::App& command, const std::string& name, ringside::Nanos& time,
                     const std::string& help) {
  const auto parse = [name, &time](const std::string& text) {
    const auto parsed = ringside::parse_duration(text);
    if (!parsed) throw CLI::ValidationError(name, "'" + text + "' is not a time, such as 250ms, 30s or 5m");
    time = *parsed;
  };
  command.add_option_function<std::string>(name, parse, help)->type_name("TIME");
}

CLI::App& add_merge(CLI::App& app, MergeOptions& options) {
  CLI::App& command = *app.add_subcommand("merge", "Make one Perfetto timeline of all ranks");
  command.add_option("PATH", options.paths, "Traces, dumps and PyTorch traces, or folders of them")
      ->required();
  command.add_option("-o,--output", options.output, "Compressed if it ends in .gz")
      ->type_name("FILE")
      ->required();
  const auto add_ranks = [&options](const std::vector<std::string>& texts) {
    std::ranges::transform(texts, std::back_inserter(options.ranks), rank_range);
  };
  command
      .add_option_function<std::vector<std::string>>("--ranks,--rank", add_ranks,
                                                     "Only these, such as 0-7,37")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--comm", options.comms, "Only these communicators, by name or hash")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_time_option(command, "--from", options.from, "Only from this long after the first event");
  add_time_option(command, "--to", options.to, "Only up to this long after the first event");
  const auto set_detail = [&options](const std::string& name) {
    options.detail = name == "collectives" ? Detail::kCollectives
                     : name == "channels"  ? Detail::kChannels
                                           : Detail::kSteps;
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
      "  ringside run --trace -- torchrun --nproc-per-node 8 train.py\n"
      "  ringside analyze ringside-traces\n"
      "  ringside samples --follow --kind coll");

  std::vector<std::string> words;
  bool trace = false, json = false;
  CLI::App& run_command = *app.add_subcommand("run", "Run a command with the plugin loaded");
  run_command.add_flag("--trace", trace, "Trace from start to exit, as RINGSIDE_TRACE=1 does");
  run_command.prefix_command()->footer(
      "Give the command last: ringside run [--trace] -- COMMAND [ARGUMENT...]");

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
      ->transform(CLI::IsMember({"coll", "p2p", "proxy_op", "proxy_step", "kernel"}, CLI::ignore_case));
  samples_command.add_option("--last", samples.last, "Start with only the latest N")
      ->check(CLI::PositiveNumber);

  MapOptions status;
  CLI::App& status_command =
      *app.add_subcommand("status", "Print each process's totals, losses and open operations");
  add_map_options(status_command, status);
  std::string save_in;
  status_command
      .add_option("--save", save_in, "Also copy each map into this folder, as a file that `analyze` reads")
      ->type_name("FOLDER");

  CLI::App& recover_command = *app.add_subcommand("recover", "Make a whole trace of one that was cut short");
  recover_command.add_option("PATH", words, ".partial files, or folders of them")->required();
  recover_command.add_flag("--json", json, "A JSON object on each line");

  app.add_subcommand("settings", "Describe the environment variables, and check those that are set")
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
    return run(words, trace);
  }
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
