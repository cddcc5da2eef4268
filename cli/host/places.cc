#include "cli/host/places.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>

#include "cli/output.h"

namespace ringside::cli {
namespace {

// The folders whose path is `prefix` and then a uid.
std::vector<GrantFolder> numbered_folders(const std::string& prefix) {
  std::vector<GrantFolder> found;
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator(std::filesystem::path(prefix).parent_path(), ignored)) {
    const std::string& path = entry.path().native();
    if (!path.starts_with(prefix) || entry.is_symlink(ignored) || !entry.is_directory(ignored)) continue;
    uid_t user = 0;
    std::from_chars(path.data() + prefix.size(), path.data() + path.size(), user);
    if (path == prefix + std::to_string(user)) found.push_back({path, user});
  }
  return found;
}

std::string grant_prefix(const std::string& bpf_dir) { return std::filesystem::path(bpf_dir) / "user-"; }

}  // namespace

Settings checked_settings() {
  Settings settings = read_settings();
  for (const std::string& problem : settings.problems) complain(problem);
  return settings;
}

std::vector<std::string> run_folders(const Settings& settings) {
  std::vector<std::string> folders{settings.run_dir};
  if (geteuid() != 0 || settings.run_dir != default_run_dir()) return folders;
  for (const auto& [path, user] : numbered_folders(std::string(kRunDirPrefix)))
    if (struct stat status{}; user != 0 && lstat(path.c_str(), &status) == 0 && status.st_uid == user)
      folders.push_back(path);
  return folders;
}

std::string grant_folder_of(const std::string& bpf_dir, uid_t user) {
  return grant_prefix(bpf_dir) + std::to_string(user);
}

std::vector<GrantFolder> grant_folders(const std::string& bpf_dir) {
  std::vector<GrantFolder> folders = numbered_folders(grant_prefix(bpf_dir));
  std::erase_if(folders, [](const GrantFolder& folder) { return eaccess(folder.path.c_str(), R_OK) != 0; });
  return folders;
}

std::string user_name(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry ? entry->pw_name : std::to_string(user);
}

}  // namespace ringside::cli
