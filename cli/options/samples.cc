#include "cli/options/shared.h"

namespace ringside::cli {

Command add_samples(CLI::App& app) {
  const auto parsed = std::make_shared<SamplesOptions>();
  CLI::App& command =
      *app.add_subcommand("samples", "Print the samples of this host's jobs, running or ended");
  add_map_options(command, *parsed);
  command.add_flag("-f,--follow", parsed->follow, "Keep printing new samples, from new processes too");
  command.add_option("--kind", parsed->kinds, "Only these kinds")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(
          CLI::IsMember({"coll", "p2p", "proxy_op", "proxy_step", "kernel", "fabric"}, CLI::ignore_case));
  command.add_option("--last", parsed->last, "Start with only the latest N")->check(CLI::PositiveNumber);
  command.footer("Example:\n  ringside samples --follow --kind coll,p2p");
  return {&command, [parsed] { return print_samples(*parsed); }};
}

}  // namespace ringside::cli
