#include "options.h"

#include <CLI/CLI.hpp>

namespace {

void describe(CLI::App& app, Options& options, std::vector<std::string>& calls, int ranks) {
  const CLI::Range anyRank(0, ranks - 1);
  app.option_defaults()->always_capture_default();
  app.add_option(
         "--op", options.op,
         "sendrecv is a grouped ring shift, and mixed is eight operations shaped like a training step")
      ->check(CLI::IsMember({"allreduce", "allgather", "reducescatter", "broadcast", "reduce", "sendrecv",
                             "alltoall", "mixed"}));
  app.add_option("--bytes", options.bytes, "Size of a rank's larger buffer")
      ->transform(CLI::AsSizeValue(false));
  app.add_option("--iters", options.iterations, "Each runs the op on every communicator")
      ->check(CLI::PositiveNumber);
  app.add_option("--in-flight", options.inFlight, "Enqueue the op this often before waiting")
      ->check(CLI::PositiveNumber);
  app.add_option("--gap-us", options.gapMicroseconds, "All ranks sleep this long before each iteration");
  app.add_option("--compute-us", options.computeMicroseconds,
                 "All GPUs sleep this long before each operation");
  app.add_option("--slow-rank", options.slowRank, "This rank sleeps before every operation")->check(anyRank);
  app.add_option("--slow-us", options.slowMicroseconds, "For this long");
  app.add_flag("--slow-gpu", options.slowGpu, "Its GPU sleeps instead, and its host is on time");
  app.add_option("--slow-sender", options.slowLink.sender, "The link from this rank is slow")->check(anyRank);
  app.add_option("--slow-receiver", options.slowLink.receiver, "To this rank")->check(anyRank);
  app.add_option("--link-mbs", options.slowLink.megabytesPerSecond, "MB/s on each channel; 0 cuts it");
  app.add_flag("--behind-buffer", options.slowLink.behindBuffer, "Slow it after the sender's socket buffer");
  app.add_option("--fault-from", options.faultFrom, "The rank or link is slow from this iteration on");
  app.add_flag("--measure-fault", options.measureFault, "Before that, switch it on and off, and time both");
  app.add_option("--fault-share", options.faultShare, "In this share of the iterations");
  app.add_option("--seed", options.seed, "Chooses those iterations");
  app.add_option("--mismatch-rank", options.mismatchRank,
                 "End with an all-reduce that this rank gets wrong, and ncclCommAbort")
      ->check(anyRank);
  app.add_option("--mismatch", options.mismatch)->check(CLI::IsMember({"size", "type", "function"}));
  app.add_option("--hang-rank", options.hangRank, "This rank stops calling")->check(anyRank);
  app.add_option("--hang-at", options.hangAt, "At this iteration");
  app.add_option("--comms", options.comms, "The second comes from ncclCommSplit")->check(CLI::PositiveNumber);
  app.add_option("--recreate", options.recreate,
                 "This many times: destroy all, initialise again, run --iters more");
  app.add_flag("!--no-destroy", options.destroy, "Exit without ncclCommDestroy");
  app.add_flag("!--no-check", options.check, "Neither fill the buffers nor check the results");
  app.add_flag(
      "--abort", options.abort,
      "End with ncclCommAbort, 100 ms into an iteration that one rank stays out of: the --hang-at one, or "
      "else an extra one without the last rank");
  app.add_option("--call", calls,
                 "SYMBOL@ITER: before that iteration, call the plugin's int SYMBOL(const void*) with NULL. "
                 "Iterations count from 0, across --recreate, and the total means after the last");
}

void require(bool holds, const char* message) {
  if (!holds) throw CLI::ValidationError(message);
}

void complete(Options& options, const std::vector<std::string>& calls, int ranks) {
  for (const std::string& text : calls) {
    const size_t at = text.find('@');
    PluginCall call{text.substr(0, at), 0};
    require(at != std::string::npos && CLI::detail::lexical_cast(text.substr(at + 1), call.iteration),
            "--call takes SYMBOL@ITER");
    require(call.iteration <= options.totalIterations(), "--call is past the last iteration");
    options.calls.push_back(call);
  }
  require(options.hangRank < 0 || options.hangAt < options.totalIterations(),
          "--hang-at is past the last iteration");
  require((options.slowLink.sender < 0) == (options.slowLink.receiver < 0),
          "--slow-sender and --slow-receiver go together");
  if (options.abort && options.hangRank < 0) {
    options.hangRank = ranks - 1;
    options.hangAt = options.totalIterations();
  } else if (options.abort) {
    // NCCL connects inside the first call, which would block with a rank missing.
    require(options.hangAt % options.iterations, "--abort cannot be in a communicator's first iteration");
  }
}

}  // namespace

Options parseOptions(int argc, char** argv, int ranks) {
  CLI::App app("One rank of an NCCL job that checks its own results.");
  Options options;
  std::vector<std::string> calls;
  describe(app, options, calls, ranks);
  try {
    app.parse(argc, argv);
    complete(options, calls, ranks);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}
