// The rotated files of the sample log. Each holds one user's lines, so that no user can push out another's.
#pragma once

#include <filesystem>
#include <map>

#include "cli/agent/options.h"
#include "common/base/descriptor.h"

namespace ringside::cli {

class LogFiles {
 public:
  // Their names start with `prefix`.
  LogFiles(std::filesystem::path folder, std::string prefix, const AgentOptions& options);

  // Whole lines, which all go in or are all left out. Throws std::system_error.
  void append(const std::string& user, const std::string& lines);
  // So that a quiet user's files are closed and shipped too.
  void close_old_files();

 private:
  struct OpenFile {
    Descriptor descriptor;
    std::string name;
    std::uint64_t bytes = 0;
    Nanos began = 0;
  };
  // By name, and so oldest first.
  using UsersByFile = std::map<std::string, std::string>;

  OpenFile& open_next_file(const std::string& user);
  void list_files();
  UsersByFile::iterator file_to_remove(const std::string& writer);

  std::filesystem::path folder_;
  std::string prefix_;
  std::uint64_t file_limit_;
  std::size_t files_kept_;
  UsersByFile files_;
  std::map<std::string, OpenFile> open_by_user_;
};

}  // namespace ringside::cli
