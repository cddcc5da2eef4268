// Reads the files and folders that a user names.
#pragma once

#include "cli/read/capture.h"

namespace ringside::cli {

struct FileProblem {
  std::string path, cause;
  bool skipped;
};

struct Inputs {
  std::vector<Capture> captures;   // without copies
  std::vector<std::string> paths;  // of the files that they came from
  std::vector<FileProblem> problems;
  bool failed = false;  // a file that may be a trace could not be read at all
};

// Complains of each problem. Throws if a path is missing, or if there is nothing to use.
Inputs read_inputs(const std::vector<std::string>& paths, bool takes_samples);

// Equal for all of one process's captures, though jq may have rounded their numbers.
std::tuple<double, std::string, std::int64_t> process_identity(const Capture& capture);

}  // namespace ringside::cli
