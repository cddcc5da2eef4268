// Reads the files and folders that a user names.
#pragma once

#include "analysis/read/capture.h"
#include "analysis/read/progress.h"
#include "analysis/read/search.h"

namespace ringside::analysis {

struct Inputs {
  std::vector<Capture> captures;     // without copies
  std::vector<std::string> paths;    // of the files that they came from
  std::vector<Descriptor> unpacked;  // which those that came in an archive need, to be read again
  std::vector<FileProblem> problems;
  bool failed = false;  // a file that may be a trace could not be read at all
};

enum class SampleFiles { kRead, kSkip };

// Throws std::system_error if a path is missing.
Inputs read_inputs(const std::vector<std::string>& paths, SampleFiles sample_files,
                   const Progress::Show& show = {});

}  // namespace ringside::analysis
