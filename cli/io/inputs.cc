#include "cli/io/inputs.h"

#include <fmt/core.h>

#include "cli/io/output.h"
#include "cli/io/progress_bar.h"

namespace ringside::cli {

analysis::Inputs load_inputs(const std::vector<std::string>& paths, analysis::SampleFiles sample_files) {
  analysis::Inputs inputs = analysis::read_inputs(paths, sample_files, ProgressBar("reading").callback());
  for (const auto& [path, cause, skipped] : inputs.problems)
    complain(fmt::format("{}: {}: {}", path, skipped ? "skipped" : "used in part", cause));
  if (inputs.captures.empty())
    throw std::runtime_error(fmt::format("no trace, dump or map in {}{}", paths.front(),
                                         paths.size() > 1 ? " or the others" : ""));
  return inputs;
}

}  // namespace ringside::cli
