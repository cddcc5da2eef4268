#pragma once

#include "analysis/read/inputs.h"

namespace ringside::cli {

// Shows its progress, and complains of each problem. Throws if a path is missing, or there is nothing to use.
analysis::Inputs load_inputs(const std::vector<std::string>& paths, analysis::SampleFiles sample_files);

// Of many with one cause, only a few are named.
void complain_of(const std::vector<analysis::FileProblem>& problems);

}  // namespace ringside::cli
