#include "cli/options/parsers.h"

namespace ringside::cli {

Command add_doctor(CLI::App& app) {
  const auto parsed = std::make_shared<DoctorOptions>();
  DoctorOptions& options = *parsed;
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
  command.footer("Example:\n  ringside run -- ringside doctor");
  return {&command, [parsed] { return doctor(*parsed); }};
}

}  // namespace ringside::cli
