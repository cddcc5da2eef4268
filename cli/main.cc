#include "cli/io/output.h"
#include "cli/options/parsers.h"
#include "config.h"

namespace ringside::cli {
namespace {

int dispatch(int argc, char** argv) {
  CLI::App app("Ringside, an NCCL profiler that stays loaded in every job.", "ringside");
  app.set_version_flag("--version", PACKAGE_STRING);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n"
      "  ringside run -- torchrun --nproc-per-node 8 train.py\n"
      "  ringside why --job 4242 --exec 'ssh {host}'\n"
      "  ringside analyze ringside-traces");

  // What follows "--" in `run` is the job's own command line, which must reach it untouched.
  char** const end = argv + argc;
  char** const dashes =
      argc > 1 && std::string_view(argv[1]) == "run" ? std::find(argv, end, std::string_view("--")) : end;
  const std::array commands{add_run(app, {dashes, end}),
                            add_why(app),
                            add_analyze(app),
                            add_merge(app),
                            add_samples(app),
                            add_status(app),
                            add_trace(app),
                            add_dump(app),
                            add_set(app),
                            add_top(app),
                            add_agent(app),
                            add_watch(app),
                            add_fleet(app),
                            add_credentials(app),
                            add_password(app),
                            add_doctor(app),
                            add_recover(app),
                            add_settings(app)};
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }
  return std::ranges::find_if(commands, [](const Command& one) { return one.parser->parsed(); })->run();
}

}  // namespace
}  // namespace ringside::cli

int main(int argc, char** argv) try {
  const int code = ringside::cli::dispatch(argc, argv);
  ringside::cli::flush_output();
  return code;
} catch (const std::exception& error) {
  ringside::cli::complain(error.what());
  return ringside::cli::kFailed;
}
