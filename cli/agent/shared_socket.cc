#include "cli/agent/shared_socket.h"

#include <filesystem>

namespace ringside::cli {

LocalSocket listen_to_all_users(const std::string& path) {
  namespace fs = std::filesystem;
  if (LocalSocket::connect_to(path).valid()) throw std::runtime_error("another agent answers on " + path);
  if (const auto status = fs::symlink_status(path); fs::exists(status) && !fs::is_socket(status))
    throw std::runtime_error(path + " is not a socket, and would be lost");
  const fs::path socket = path;
  if (fs::create_directories(socket.parent_path())) fs::permissions(socket.parent_path(), fs::perms{0755});
  const std::optional<Folder> folder = Folder::named(socket.parent_path());
  if (!folder) throw_error(ENOENT, "cannot listen on " + path);
  return LocalSocket::listen_at(*folder, socket.filename(), 0666);
}

}  // namespace ringside::cli
