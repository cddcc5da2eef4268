// What /proc says of other processes, which may end at any moment.
#pragma once

#include <ringside/sample_map.h>
#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ringside::cli {

// The names in a folder; none if it cannot be read.
std::vector<std::string> names_in(const std::string& folder);
std::vector<pid_t> pids_in(const std::string& folder);
inline std::string proc_folder(pid_t pid) { return "/proc/" + std::to_string(pid); }
std::string link_target(const std::string& path);
std::optional<uid_t> owner_of(pid_t pid);
// Whether the name of a file that it has mapped holds one of these.
bool has_loaded_any_of(std::initializer_list<std::string_view> parts, pid_t pid);
std::set<std::uint64_t> socket_inodes_of(pid_t pid);
// As it knows itself, which differs in a container.
pid_t own_pid_of(pid_t pid);
bool descends_from(pid_t ancestor, pid_t pid);

// Its pid in our namespace, or 0. A map can claim anything, so the process must be that user's.
pid_t find_process(const ringside_process& process, uid_t user);

// Such as "stress (pid 4242)".
std::string process_label(std::string_view name, pid_t pid);

}  // namespace ringside::cli
