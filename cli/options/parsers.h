// Each adds one subcommand and its options to the command line's parser.
#pragma once

#include <CLI/CLI.hpp>
#include <span>

#include "cli/options/commands.h"

namespace ringside::cli {

struct Command {
  const CLI::App* parser;
  std::function<int()> run;  // with what was parsed
};

// `from_dashes`: the words from "--" on, which the parser is not given.
Command add_run(CLI::App& app, std::span<char* const> from_dashes);
Command add_why(CLI::App& app);
Command add_analyze(CLI::App& app);
Command add_merge(CLI::App& app);
Command add_samples(CLI::App& app);
Command add_status(CLI::App& app);
Command add_trace(CLI::App& app);
Command add_dump(CLI::App& app);
Command add_set(CLI::App& app);
Command add_top(CLI::App& app);
Command add_agent(CLI::App& app);
Command add_watch(CLI::App& app);
Command add_fleet(CLI::App& app);
Command add_credentials(CLI::App& app);
Command add_password(CLI::App& app);
Command add_doctor(CLI::App& app);
Command add_recover(CLI::App& app);
Command add_settings(CLI::App& app);

}  // namespace ringside::cli
