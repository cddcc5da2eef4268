#include "cli/io/values.h"
#include "cli/options/shared.h"
#include "common/base/settings.h"

namespace ringside::cli {
namespace {

using control::Switch;
using control::Verb;

CLI::App& add_trigger(CLI::App& app, const char* name, const char* help, Verb verb, TriggerOptions& options) {
  CLI::App& command = *app.add_subcommand(name, help);
  options.request.verb = verb;
  CLI::Option* pids = command.add_option("--pid", options.pids, "Only these processes")->delimiter(',');
  CLI::Option* jobs = command.add_option("--job", options.jobs, "Only the processes of these jobs");
  command.add_flag("--all")
      ->description("Every process that this user may reach, which is the default")
      ->excludes(pids, jobs);
  const auto parse_at = [](const std::string& text) {
    const auto moment = parse_moment(text);
    return moment <= unix_now() + kLongestWait ? moment : std::nullopt;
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

}  // namespace

Command add_trace(CLI::App& app) {
  const auto parsed = std::make_shared<TriggerOptions>();
  control::Request& request = parsed->request;
  CLI::App& command =
      add_trigger(app, "trace", "Trace running processes, and wait for their files", Verb::kTrace, *parsed);
  request.duration = 2 * kSecond;
  add_period_option(command, "--duration", request.duration, kMillisecond, "Default: 2s");
  add_parsed(command, "--events", request.events, parse_event_set, "a list of " + event_set_syntax(),
             "Kinds to record besides the job's RINGSIDE_EVENTS")
      ->type_name("KINDS");
  add_size_option(command, "--max-size", request.max_bytes,
                  "For each file. Default: the job's RINGSIDE_TRACE_MAX_SIZE");
  command.footer(
      "Example:\n  pdsh -w 'gpu[01-16]' ringside trace --job 4242 --duration 5s --at $(($(date +%s) + 5))");
  return {&command, [parsed] { return trigger(*parsed); }};
}

Command add_dump(CLI::App& app) {
  const auto parsed = std::make_shared<TriggerOptions>();
  CLI::App& command =
      add_trigger(app, "dump", "Make running processes write their recent history and open operations",
                  Verb::kDump, *parsed);
  command.footer("Example:\n  ringside dump --job 4242 -o /shared/dumps");
  return {&command, [parsed] { return trigger(*parsed); }};
}

Command add_set(CLI::App& app) {
  const auto parsed = std::make_shared<TriggerOptions>();
  control::Request& request = parsed->request;
  CLI::App& command =
      add_trigger(app, "set", "Change the sample weight of running processes, or pause them; or show both",
                  Verb::kSet, *parsed);
  command.add_option("--sample-weight", request.sample_weight, "Keep one event in N; 0 keeps none")
      ->check(CLI::Range(0U, kLargestWeight))
      ->each([&request](const std::string&) { request.sets_weight = 1; });
  CLI::Option* pause = command.add_flag_callback(
      "--pause", [&request] { request.recording = Switch::kPause; },
      "Stop totals, samples and network events");
  command
      .add_flag_callback(
          "--resume", [&request] { request.recording = Switch::kResume; }, "Start them again")
      ->excludes(pause);
  command.footer("Example:\n  ringside set --job 4242 --sample-weight 10");
  return {&command, [parsed] { return trigger(*parsed); }};
}

}  // namespace ringside::cli
