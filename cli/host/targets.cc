#include "cli/host/targets.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "cli/io/output.h"
#include "common/base/text.h"
#include "common/control/protocol.h"
#include "common/map/places.h"
#include "common/map/reader.h"

namespace ringside::cli {
namespace {

// False too where this user may not look.
bool shares_our_pid_namespace(int pid) {
  struct stat ours {
  }, theirs{};
  return stat("/proc/self/ns/pid", &ours) == 0 &&
         stat(fmt::format("/proc/{}/ns/pid", pid).c_str(), &theirs) == 0 && ours.st_ino == theirs.st_ino;
}

class TargetSearch {
 public:
  TargetSearch(const std::vector<int>& pids, const std::vector<std::string>& jobs)
      : pids_(pids), jobs_(jobs) {}

  void search_run_folder(const MapPlace& place) try {
    if (std::optional<Folder> folder = place.open()) search(std::move(*folder));
  } catch (const std::runtime_error& error) {
    complain(fmt::format("{}: skipped: {}", place.path, error.what()));
  }

  // The agent names a map for the pid that the host knows its process by.
  void search_containers(const MapPlace& grants) try {
    const std::optional<Folder> pins = grants.granted_to ? grants.open() : std::nullopt;
    if (!pins) return;
    for (const std::string& map : pins->list(kMapPrefix, kMostEntries)) {
      const std::string pid_and_start = map.substr(kMapPrefix.size());
      const int pid = std::atoi(pid_and_start.c_str());
      const std::size_t dash = pid_and_start.find('-');
      if (pid <= 0 || dash == std::string::npos) continue;
      // In a user namespace, the first release named its folder for root.
      for (const uid_t own_uid : std::set<uid_t>{*grants.granted_to, 0})
        search_container(pid, own_uid, *grants.granted_to, pid_and_start.substr(dash));
    }
  } catch (const std::runtime_error& error) {
    complain(fmt::format("{}: skipped: {}", grants.path, error.what()));
  }

  std::vector<Target> found;

 private:
  void search_container(int pid, uid_t own_uid, uid_t user, const std::string& ending) try {
    const std::optional<Folder> root = Folder::named(fmt::format("/proc/{}/root", pid));
    if (!root) return;
    if (std::optional<Folder> folder =
            Folder::of_user(*root, fmt::format("{}{}", kRunDirPrefix, own_uid), user))
      search(std::move(*folder), pid, ending);
  } catch (const std::runtime_error&) {
    // Most are on the host, where the folder of uid 0 is root's, and some pids have been reused.
  }

  // With `outer_pid`, the folder is a container's, and only a socket whose name ends so is that process's.
  void search(Folder opened, int outer_pid = 0, const std::string& ending = "") {
    const auto folder = std::make_shared<const Folder>(std::move(opened));
    for (const std::string& name : folder->list(control::kSocketPrefix, kMostEntries)) {
      const std::optional<control::SocketName> parsed = control::parse_socket_name(name);
      struct stat status {};
      if (!parsed || !name.ends_with(ending) ||
          fstatat(folder->descriptor().get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
          !S_ISSOCK(status.st_mode))
        continue;
      const int pid = outer_pid ? outer_pid : parsed->pid;
      if (is_wanted(*parsed, pid) && seen_.emplace(status.st_dev, status.st_ino).second)
        found.push_back({folder, name, pid, parsed->rank, outer_pid != 0});
    }
  }

  bool is_wanted(const control::SocketName& name, int pid) const {
    const auto is_its_job = [&](const std::string& job) {
      return control::hash_of_job(trimmed(job)) == name.job_hash;
    };
    return (pids_.empty() || std::ranges::count(pids_, pid) > 0) &&
           (jobs_.empty() || std::ranges::any_of(jobs_, is_its_job));
  }

  const std::vector<int>& pids_;
  const std::vector<std::string>& jobs_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

LocalSocket Target::connect() const {
  if (faccessat(folder->descriptor().get(), socket_name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) != 0 &&
      errno == ENOENT)
    return {};
  const Descriptor file = folder->open(socket_name, O_PATH);
  LocalSocket socket = LocalSocket::connect_to(file);
  if (!socket.valid() && errno == ECONNREFUSED) return {};
  if (!socket.valid())
    throw std::runtime_error(errno == EAGAIN ? "it does not answer"
                                             : "cannot reach it: " + error_text(errno));

  const ucred peer = socket.peer();
  const bool is_expected_user =
      peer.uid == status_of(file).st_uid && (geteuid() == 0 || peer.uid == geteuid());
  const bool is_expected_process = peer.pid == pid || !(pid_is_ours || shares_our_pid_namespace(peer.pid));
  if (!is_expected_user || !is_expected_process)
    throw std::runtime_error(
        fmt::format("its socket is held by pid {} of uid {}, which is not asked", peer.pid, peer.uid));
  return socket;
}

std::vector<Target> find_targets(const std::vector<int>& pids, const std::vector<std::string>& jobs) {
  const Settings settings = checked_settings();
  TargetSearch targets(pids, jobs);
  for (const MapPlace& grants : grant_places(settings.bpf_dir)) targets.search_containers(grants);
  for (const MapPlace& place : run_places(settings)) targets.search_run_folder(place);
  std::ranges::sort(targets.found, {},
                    [](const Target& target) { return std::pair(target.rank, target.pid); });
  return std::move(targets.found);
}

}  // namespace ringside::cli
