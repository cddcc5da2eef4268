#include "cli/probes/processes.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "common/base/kernel_file.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

std::optional<struct stat> status_at(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

bool is_process(pid_t pid, const ringside_process& process, uid_t user) {
  const std::string folder = proc_folder(pid);
  const std::optional<ProcStat> stat = read_proc_stat(folder);
  if (!stat || stat->state == 'Z' || stat->start_ticks != process.start_ticks) return false;
  const std::optional<uid_t> owner = owner_of(pid);
  if (!owner || (*owner != user && user != 0)) return false;
  return own_pid_of(pid) == process.pid;
}

}  // namespace

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  return names;
}

std::vector<pid_t> pids_in(const std::string& folder) {
  std::vector<pid_t> numbers;
  for (const std::string& name : names_in(folder))
    if (const auto number = leading_number(name)) numbers.push_back(static_cast<pid_t>(*number));
  return numbers;
}

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

std::optional<uid_t> owner_of(pid_t pid) {
  // The folder itself is the user's even where the process has rights that the user lacks.
  const auto status = status_at(proc_folder(pid) + "/stat");
  return status ? std::optional(status->st_uid) : std::nullopt;
}

bool has_loaded_any_of(std::initializer_list<std::string_view> parts, pid_t pid) {
  std::ifstream maps(proc_folder(pid) + "/maps");
  for (std::string line; std::getline(maps, line);)
    for (const std::string_view part : parts)
      if (line.find(part, line.rfind('/')) != std::string::npos) return true;
  return false;
}

std::set<std::uint64_t> socket_inodes_of(pid_t pid) {
  std::set<std::uint64_t> inodes;
  const std::string files = proc_folder(pid) + "/fd/";
  for (const std::string& file : names_in(files))
    if (const auto inode = leading_number(value_after("socket:[", link_target(files + file))))
      inodes.insert(*inode);
  return inodes;
}

pid_t own_pid_of(pid_t pid) {
  const std::string status = kernel_text(proc_folder(pid) + "/status");
  const std::string_view pids = value_after("NSpid", status);
  return static_cast<pid_t>(leading_number(pids.substr(pids.rfind('\t') + 1)).value_or(pid));
}

bool descends_from(pid_t ancestor, pid_t pid) {
  while (pid != ancestor && pid > 1) pid = read_proc_stat(proc_folder(pid)).value_or(ProcStat()).parent;
  return pid == ancestor;
}

pid_t find_process(const ringside_process& process, uid_t user) {
  if (process.pid <= 0 || process.start_ticks == 0) return 0;
  if (is_process(process.pid, process, user)) return process.pid;
  if (const auto own = status_at("/proc/self/ns/pid"); own && own->st_ino == process.pid_namespace) return 0;
  for (const pid_t pid : pids_in("/proc"))
    if (const auto space = status_at(proc_folder(pid) + "/ns/pid");
        space && space->st_ino == process.pid_namespace && is_process(pid, process, user))
      return pid;
  return 0;
}

std::string process_label(std::string_view name, pid_t pid) { return fmt::format("{} (pid {})", name, pid); }

}  // namespace ringside::cli
