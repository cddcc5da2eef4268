#include <CLI/CLI.hpp>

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

int dispatch(int argc, char** argv) {
  CLI::App app("Ringside, an NCCL profiler that stays loaded in every job.", "ringside");
  app.set_version_flag("--version", PACKAGE_STRING);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n  ringside run --trace -- torchrun --nproc-per-node 8 train.py\n  ringside samples "
      "--follow --kind coll");

  std::vector<std::string> words;
  bool trace = false, json = false;
  CLI::App& run_command = *app.add_subcommand("run", "Run a command with the plugin loaded");
  run_command.add_flag("--trace", trace, "Trace from start to exit, as RINGSIDE_TRACE=1 does");
  run_command.prefix_command()->footer(
      "Give the command last: ringside run [--trace] -- COMMAND [ARGUMENT...]");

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
  if (samples_command) return print_samples(samples);
  if (status_command) return print_status(status);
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
