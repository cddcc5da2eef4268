#include "cli/host/targets.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "cli/host/places.h"
#include "cli/phrases.h"
#include "common/base/text.h"
#include "common/map/reader.h"

namespace ringside::cli {
namespace {

class TargetSearch {
 public:
  explicit TargetSearch(const TriggerOptions& options) : options_(options) {}

  // With `outer_pid`, the folder is a container's, and only a socket whose name ends so is that process's.
  void search(const std::string& folder, int outer_pid = 0, const std::string& ending = "") {
    std::error_code ignored;
    std::size_t entries = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      if (++entries > kMostEntries) break;
      const auto name = control::parse_socket_name(entry.path().filename());
      struct stat status {};
      if (!name || !entry.path().native().ends_with(ending) || lstat(entry.path().c_str(), &status) != 0 ||
          !S_ISSOCK(status.st_mode))
        continue;
      const int pid = outer_pid ? outer_pid : name->pid;
      if (is_wanted(*name, pid) && seen_.emplace(status.st_dev, status.st_ino).second)
        found.push_back({entry.path(), pid, name->rank});
    }
  }

  // The agent names a map for the pid that the host knows its process by.
  void search_containers(const GrantFolder& grants) {
    for (const std::string& path : list_maps(grants.path, kMostEntries)) {
      const std::string name = std::filesystem::path(path).filename().string().substr(kMapPrefix.size());
      const int pid = std::atoi(name.c_str());
      if (pid <= 0 || name.find('-') == std::string::npos) continue;
      // In a user namespace the process has another uid.
      for (const uid_t user : std::set<uid_t>{grants.user, 0})
        search(words("/proc/", pid, "/root", kRunDirPrefix, user), pid, name.substr(name.find('-')));
    }
  }

  std::vector<Target> found;

 private:
  bool is_wanted(const control::SocketName& name, int pid) const {
    const auto is_its_job = [&](const std::string& job) {
      return control::hash_of_job(trimmed(job)) == name.job_hash;
    };
    return (options_.pids.empty() || std::ranges::count(options_.pids, pid) > 0) &&
           (options_.jobs.empty() || std::ranges::any_of(options_.jobs, is_its_job));
  }

  const TriggerOptions& options_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

std::vector<Target> find_targets(const TriggerOptions& options) {
  const Settings settings = checked_settings();
  TargetSearch targets(options);
  for (const GrantFolder& grants : grant_folders(settings.bpf_dir)) targets.search_containers(grants);
  for (const std::string& folder : run_folders(settings)) targets.search(folder);
  std::ranges::sort(targets.found, {},
                    [](const Target& target) { return std::pair(target.rank, target.pid); });
  return std::move(targets.found);
}

}  // namespace ringside::cli
