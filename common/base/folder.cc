#include "common/base/folder.h"

#include <dirent.h>

#include <algorithm>
#include <filesystem>
#include <memory>

namespace ringside {
namespace {

constexpr mode_t kWritableByOthers = S_IWGRP | S_IWOTH;

Descriptor open_without_link(int folder, const std::string& name, int flags) {
  return Descriptor::adopt(openat(folder, name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

struct stat status_of(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) throw_error(errno, "cannot open it");
  return status;
}

std::optional<Folder> Folder::from(Descriptor fd, const std::string& path) {
  if (!fd.valid() && errno == ENOENT) return std::nullopt;
  if (!fd.valid()) throw_error(errno, "cannot list it");
  const mode_t mode = status_of(fd).st_mode;
  if (S_ISLNK(mode)) throw std::runtime_error("it is a link, or is behind one");
  if (!S_ISDIR(mode)) throw_error(ENOTDIR, "cannot list it");
  return Folder(std::move(fd), path);
}

std::optional<Folder> Folder::named(const std::string& path) {
  return from(Descriptor::open(path, O_PATH), path);
}

void Folder::expect_owner(uid_t user) {
  if (const uid_t owner = status_of(fd_).st_uid; owner != user)
    throw std::runtime_error("it belongs to uid " + std::to_string(owner) + ", not " + std::to_string(user));
  user_ = user;
}

void Folder::expect_closed_to_others() const {
  if (status_of(fd_).st_mode & kWritableByOthers) throw std::runtime_error("other users can write in it");
}

std::optional<Folder> Folder::of_user(const std::string& path, uid_t user) {
  const std::filesystem::path whole = path;
  const std::optional<Folder> parent = named(whole.parent_path());
  return parent ? of_user(*parent, whole.filename(), user) : std::nullopt;
}

std::optional<Folder> Folder::of_user(const Folder& root, const std::string& path, uid_t user) {
  std::optional<Folder> folder = Folder(root.fd_.duplicate(), root.path_);
  for (const std::filesystem::path& name : std::filesystem::path(path).relative_path()) {
    const std::string inner = folder->path_of(name);
    folder = from(open_without_link(folder->fd_.get(), name, O_PATH), inner);
    if (!folder) return std::nullopt;
  }
  folder->expect_owner(user);
  folder->expect_closed_to_others();
  return folder;
}

Folder Folder::make_private(const std::string& path) {
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw_error(errno, "cannot make it");
  std::optional<Folder> folder = from(open_without_link(AT_FDCWD, path, O_PATH), path);
  if (!folder) throw_error(ENOENT, "cannot make it");
  folder->expect_owner(geteuid());
  if (status_of(folder->fd_).st_mode & kWritableByOthers) fchmodat(folder->fd_.get(), ".", S_IRWXU, 0);
  folder->expect_closed_to_others();
  return std::move(*folder);
}

std::vector<std::string> Folder::list(std::string_view prefix, std::size_t most_entries) const {
  Descriptor readable = open_without_link(fd_.get(), ".", O_RDONLY | O_DIRECTORY);
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(readable.valid() ? fdopendir(readable.get()) : nullptr,
                                                    closedir);
  if (!entries) throw_error(errno, "cannot list it");
  readable.release();
  std::vector<std::string> names;
  for (const dirent* entry = nullptr; most_entries > 0 && (entry = readdir(entries.get())); --most_entries)
    if (std::string_view(entry->d_name).starts_with(prefix)) names.emplace_back(entry->d_name);
  std::sort(names.begin(), names.end());
  return names;
}

Descriptor Folder::open(const std::string& name, int flags) const {
  Descriptor file = open_without_link(fd_.get(), name, flags);
  if (!file.valid() && errno != ELOOP) throw_error(errno, "cannot open it");
  if (!file.valid() || S_ISLNK(status_of(file).st_mode)) throw std::runtime_error("it is a link");
  if (user_ && status_of(file).st_uid != *user_) throw std::runtime_error("it is not its folder's owner's");
  return file;
}

std::string Folder::path_of(const std::string& name) const { return std::filesystem::path(path_) / name; }

}  // namespace ringside
