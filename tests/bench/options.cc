#include "options.h"

#include <CLI/CLI.hpp>

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Measures what an NCCL profiler plugin costs the threads that call it.");
  app.option_defaults()->always_capture_default();
  app.add_option("PLUGIN", options.plugin, "Path of a plugin that exports ABI v5")->required();
  auto* threads = app.add_option("--threads", options.threads, "Communicators, each with its own thread");
  threads->check(CLI::PositiveNumber);
  app.add_option("--collectives", options.collectives, "For each communicator")->check(CLI::PositiveNumber);
  app.add_option("--channels", options.channels);
  app.add_option("--steps", options.steps, "Each way, on each channel");
  app.add_option("--shapes", options.shapes, "How many sizes of collective, and at most how many peers")
      ->check(CLI::IsMember({1, 2, 4, 8}));
  app.add_option("--gap-us", options.gap_us,
                 "Sleep after each collective; 150 is about 2 million callbacks a second");
  app.add_option("--trace", options.trace,
                 "1: call ringside_trace_start and ringside_trace_stop around the run");
  app.add_option("--split", options.split,
                 "1: give each communicator an application thread and a proxy thread");
  app.add_option("--peers", options.peers, "Above 0: all-to-alls with so many peers")->excludes("--split");
  app.add_option("--ahead", options.ahead, "How many collectives the host is ahead")->excludes("--split");
  app.add_option("--pxn", options.pxn, "1: the sends are those of another process");
  app.add_option("--dump", options.dump, "1: call ringside_dump after the run");
  app.add_option("--latency", options.latency, "1: time every callback, which spoils the other figures")
      ->excludes(threads);
  app.add_option("--idle-seconds", options.idle_seconds, "After the run, measure the process at rest");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}
