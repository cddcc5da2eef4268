#include <sys/stat.h>

#include <filesystem>

#include "cli/fleet/token.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/atomic_file.h"
#include "common/base/text.h"

namespace ringside::cli {

int write_credentials(const CredentialsOptions& options) {
  struct File {
    const char* name;
    std::string text;
    mode_t closed_to;
  };
  const Token token(options.token_file);
  std::vector<File> files{{"metrics-token", token.for_metrics() + "\n", S_IRWXG | S_IRWXO},
                          {"authority.pem", token.authority_certificate(), S_IWGRP | S_IWOTH}};
  if (const std::string host = lower_case(trimmed(options.watch_host)); !host.empty())
    files.push_back({"browser-authority.pem", token.authority_certificate(host), S_IWGRP | S_IWOTH});
  std::filesystem::create_directories(options.folder);
  for (const auto& [name, text, closed_to] : files) {
    umask(closed_to);
    AtomicFile file(std::filesystem::path(options.folder) / name, AtomicFile::IfTaken::kReplaceIt);
    file.write(text);
    file.commit();
    print_line(file.path());
  }
  return kDone;
}

}  // namespace ringside::cli
