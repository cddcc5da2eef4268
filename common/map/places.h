// The folders in which this host's jobs keep their maps and control sockets, and how far each is trusted.
#pragma once

#include "common/base/folder.h"
#include "common/base/settings.h"

namespace ringside {

// Another user can fill a folder, so a search of it stops here.
constexpr std::size_t kMostEntries = 4096;

struct MapPlace {
  std::string path;
  std::optional<uid_t> owner{};       // whose it must be, if it was found by its name and not set by the user
  std::optional<uid_t> granted_to{};  // whom the agent has given the maps in it

  // Empty if there is no such folder. Throws std::runtime_error if it cannot be opened or trusted.
  std::optional<Folder> open() const { return owner ? Folder::of_user(path, *owner) : Folder::named(path); }
};

MapPlace own_run_place(const Settings& settings);
// Throws std::runtime_error, with the path.
Folder make_run_folder(const Settings& settings);
// This user's, and for root with the default setting, those of all users.
std::vector<MapPlace> run_places(const Settings& settings);
// Those, and the folders of BPF maps.
std::vector<MapPlace> places_of_host(const Settings& settings);

// Where the agent pins the maps that it has made for a user.
std::string grant_folder_of(const std::string& bpf_dir, uid_t user);
// Those that this user may list.
std::vector<MapPlace> grant_places(const std::string& bpf_dir);
// Whether only root and this user can rename what is in it.
bool is_safe_for_grants(const std::string& bpf_dir);
// The user that a folder's name gives, if only root or this user can have named it and filled it.
std::optional<uid_t> granted_user_of(const std::string& folder);

}  // namespace ringside
