#include "common/map/places.h"

#include <charconv>
#include <filesystem>

#include "common/base/process.h"

namespace ringside {
namespace {

constexpr std::string_view kGrantPrefix = "user-";

std::optional<uid_t> uid_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  uid_t user = 0;
  std::from_chars(name.data(), name.data() + name.size(), user);
  return name == std::to_string(user) ? std::optional(user) : std::nullopt;
}

// Those whose path is `prefix` and then a uid, each with that uid as its owner.
std::vector<MapPlace> numbered_places(const std::filesystem::path& prefix) {
  std::vector<MapPlace> places;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(prefix.parent_path(), ignored)) {
    const std::optional<uid_t> user = uid_after(prefix.filename().native(), entry.path().filename().native());
    if (user && !entry.is_symlink(ignored) && entry.is_directory(ignored))
      places.push_back({entry.path(), user});
  }
  return places;
}

bool is_trusted_user(uid_t user) { return user == 0 || user == geteuid(); }

}  // namespace

MapPlace own_run_place(const Settings& settings) {
  if (settings.run_dir != default_run_dir()) return {settings.run_dir};
  return {settings.run_dir, geteuid()};
}

Folder make_run_folder(const Settings& settings) try {
  const MapPlace place = own_run_place(settings);
  if (place.owner) return Folder::make_private(place.path);
  if (std::filesystem::create_directories(place.path))
    std::filesystem::permissions(place.path, std::filesystem::perms::owner_all);
  if (std::optional<Folder> folder = place.open()) return std::move(*folder);
  throw_error(ENOENT, "cannot make it");
} catch (const std::runtime_error& error) {
  throw std::runtime_error(settings.run_dir + ": " + error.what());
}

std::vector<MapPlace> run_places(const Settings& settings) {
  std::vector<MapPlace> places{own_run_place(settings)};
  if (geteuid() != 0 || outer_uid() != 0 || !places.front().owner) return places;
  for (MapPlace& place : numbered_places(kRunDirPrefix))
    if (place.owner != 0U) places.push_back(std::move(place));
  return places;
}

std::string grant_folder_of(const std::string& bpf_dir, uid_t user) {
  return std::filesystem::path(bpf_dir) / (std::string(kGrantPrefix) + std::to_string(user));
}

std::vector<MapPlace> grant_places(const std::string& bpf_dir) {
  std::vector<MapPlace> places;
  for (const MapPlace& found : numbered_places(std::filesystem::path(bpf_dir) / kGrantPrefix)) {
    struct stat status {};
    if (eaccess(found.path.c_str(), R_OK) != 0 || lstat(found.path.c_str(), &status) != 0) continue;
    places.push_back({found.path, status.st_uid, granted_user_of(found.path)});
  }
  return places;
}

std::vector<MapPlace> places_of_host(const Settings& settings) {
  std::vector<MapPlace> places{{settings.bpf_dir}};
  std::ranges::move(grant_places(settings.bpf_dir), std::back_inserter(places));
  std::ranges::move(run_places(settings), std::back_inserter(places));
  return places;
}

bool is_safe_for_grants(const std::string& bpf_dir) {
  struct stat status {};
  if (stat(bpf_dir.c_str(), &status) != 0 || !is_trusted_user(status.st_uid)) return false;
  return !(status.st_mode & S_IWOTH) || (status.st_mode & S_ISVTX);
}

std::optional<uid_t> granted_user_of(const std::string& folder) {
  const std::filesystem::path path = folder;
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0 || !is_trusted_user(status.st_uid) ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) || !is_safe_for_grants(path / ".."))
    return std::nullopt;
  return uid_after(kGrantPrefix, path.filename().native());
}

}  // namespace ringside
