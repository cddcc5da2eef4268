#include "cli/io/inputs.h"

#include <fmt/core.h>

#include <clocale>

#include "cli/io/command.h"
#include "cli/io/output.h"
#include "cli/io/progress_bar.h"

namespace ringside::cli {
namespace {

constexpr int kMostOfOneCause = 5;

}  // namespace

void complain_of(const std::vector<analysis::FileProblem>& problems) {
  std::map<std::string, int> counts;
  for (const auto& [path, cause, skipped] : problems) {
    const std::string text = fmt::format("{}: {}", skipped ? "skipped" : "used in part", cause);
    if (++counts[text] <= kMostOfOneCause) complain(fmt::format("{}: {}", path, text));
  }
  for (const auto& [text, count] : counts)
    if (count > kMostOfOneCause)
      complain(fmt::format("{} more, which --json lists: {}", count - kMostOfOneCause, text));
}

analysis::Inputs load_inputs(const std::vector<std::string>& paths, analysis::SampleFiles sample_files) {
  allow_most_open_files();                            // each file from an archive stays open
  std::ignore = std::setlocale(LC_CTYPE, "C.UTF-8");  // to which libarchive converts the names in a zip
  analysis::Inputs inputs = analysis::read_inputs(paths, sample_files, ProgressBar("reading").callback());
  complain_of(inputs.problems);
  if (inputs.captures.empty())
    throw std::runtime_error(fmt::format("no trace, dump or map in {}{}", paths.front(),
                                         paths.size() > 1 ? " or the others" : ""));
  return inputs;
}

}  // namespace ringside::cli
