// Finds the files in the paths that a user names: in folders, behind links, and in archives.
#pragma once

#include <string>
#include <vector>

#include "common/base/descriptor.h"

namespace ringside::analysis {

struct FoundFile {
  std::string path;    // as the user knows it
  std::string source;  // where it can be read
  std::uint64_t bytes = 0;
};

struct FileProblem {
  std::string path, cause;
  bool skipped;
};

struct Found {
  std::vector<FoundFile> files;  // by path
  std::vector<std::string> archives;
  std::vector<Descriptor> unpacked;
  std::vector<FileProblem> problems;
  bool failed = false;  // what may hold a trace could not be read
};

// "-" is the standard input. Throws std::system_error if a path is missing.
Found search_paths(const std::vector<std::string>& paths);

}  // namespace ringside::analysis
