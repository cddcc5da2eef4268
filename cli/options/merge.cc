#include "cli/options/shared.h"

namespace ringside::cli {
namespace {

std::pair<int, int> rank_range(const std::string& text) {
  const std::size_t dash = text.find('-');
  std::pair<int, int> range;
  if (!CLI::detail::lexical_cast(std::string(trimmed(text.substr(0, dash))), range.first) ||
      !CLI::detail::lexical_cast(std::string(trimmed(text.substr(dash + 1))), range.second) ||
      range.second < range.first)
    throw CLI::ValidationError("--ranks", "'" + text + "' is not a rank or a range, such as 37 or 0-7");
  return range;
}

}  // namespace

Command add_merge(CLI::App& app) {
  const auto parsed = std::make_shared<MergeOptions>();
  MergeOptions& options = *parsed;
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
    if (name == "collectives") options.selection.detail = analysis::Detail::kCollectives;
    if (name == "channels") options.selection.detail = analysis::Detail::kChannels;
  };
  command
      .add_option_function<std::string>("--detail", set_detail,
                                        "How deep to go. Default: steps, which is all")
      ->transform(CLI::IsMember({"collectives", "channels", "steps"}, CLI::ignore_case));
  command.add_flag("--json", options.json, "Print one JSON object");
  command.footer("Example:\n  ringside merge ringside-traces -o job.json --ranks 32-39 --from 2s --to 3s");
  return {&command, [parsed] { return merge(*parsed); }};
}

}  // namespace ringside::cli
