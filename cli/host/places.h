// The folders in which this host's jobs keep their maps and control sockets.
#pragma once

#include <sys/types.h>

#include "common/base/settings.h"

namespace ringside::cli {

// Another user can fill a folder, so a search of it stops here.
constexpr std::size_t kMostEntries = 4096;

// Complains of the values that were refused.
Settings checked_settings();

// This user's, and for root with the default setting, those of all users.
std::vector<std::string> run_folders(const Settings& settings);

// Where the agent pins the maps that it has made for a user.
struct GrantFolder {
  std::string path;
  uid_t user;
};
std::string grant_folder_of(const std::string& bpf_dir, uid_t user);
std::vector<GrantFolder> grant_folders(const std::string& bpf_dir);

// A name, or the number if it has none.
std::string user_name(uid_t user);

}  // namespace ringside::cli
