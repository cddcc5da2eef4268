// A folder that is held open, so that what is checked is what is used. No link in it is ever followed.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "common/base/descriptor.h"

namespace ringside {

// Every method throws std::runtime_error. Messages go on from the path.
class Folder {
 public:
  // One that the user has named, and so vouches for. Empty if there is none.
  static std::optional<Folder> named(const std::string& path);
  // One that is found by its name alone, which anyone could have taken. It must be no link, belong to `user`,
  // and be writable by nobody else. Its files must then be that user's too. Empty if there is none.
  static std::optional<Folder> of_user(const std::string& path, uid_t user);
  // The same, for a path under another process's root, where no part may be a link.
  static std::optional<Folder> of_user(const Folder& root, const std::string& path, uid_t user);
  // Makes it for this user alone, or closes to others one that this user has.
  static Folder make_private(const std::string& path);

  // The names among its first `most_entries` that have the prefix, in order.
  std::vector<std::string> list(std::string_view prefix, std::size_t most_entries = SIZE_MAX) const;
  // Throws std::system_error where open() fails.
  Descriptor open(const std::string& name, int flags) const;
  void remove(const std::string& name) const { unlinkat(fd_.get(), name.c_str(), 0); }

  const Descriptor& descriptor() const { return fd_; }
  // For messages.
  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const;

 private:
  Folder(Descriptor fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}
  // Takes the result of an open() that has just been made.
  static std::optional<Folder> from(Descriptor fd, const std::string& path);
  void expect_owner(uid_t user);
  void expect_closed_to_others() const;

  Descriptor fd_;
  std::string path_;
  std::optional<uid_t> user_;
};

struct stat status_of(const Descriptor& file);

}  // namespace ringside
