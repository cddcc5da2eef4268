#include "plugin/control/server.h"

#include <filesystem>
#include <memory>
#include <thread>

#include "common/base/text.h"
#include "common/map/places.h"
#include "plugin/base/thread.h"

namespace ringside::control {
namespace {

constexpr int kMostAtOnce = 8;
constexpr mode_t kOwnerOnly = S_IRUSR | S_IWUSR;
constexpr Nanos kLookEvery = 2 * kSecond;
constexpr Nanos kRequestTime = kSecond, kTimeToAnswerAtExit = 500 * kMillisecond;

void remove_dead_sockets(const Folder& folder) {
  for (const std::string& name : folder.list(kSocketPrefix)) {
    try {
      const Descriptor file = folder.open(name, O_PATH);
      if (parse_socket_name(name) && !LocalSocket::connect_to(file).valid() && errno == ECONNREFUSED)
        folder.remove(name);
    } catch (const std::runtime_error&) {
      continue;  // gone since, or not ours to remove
    }
  }
}

// In a user namespace the host's root has another number, which is that of the owner of /proc.
bool may_command(uid_t user) {
  struct stat proc {};
  return user == geteuid() || user == 0 || (stat("/proc", &proc) == 0 && user == proc.st_uid);
}

}  // namespace

void Server::start(const Settings& settings, const ringside_process& process, Handler handler,
                   std::function<void()> restore_files) {
  settings_ = &settings;
  process_ = process;
  handler_ = std::move(handler);
  restore_files_ = std::move(restore_files);
  path_ = std::filesystem::path(settings.run_dir) / socket_name(process);
  std::exception_ptr failure;
  try {
    remove_dead_sockets(make_run_folder(settings));
    listen();
  } catch (const std::runtime_error&) {
    failure = std::current_exception();
  }
  try {
    start_background_thread("ringside-ctl", [this] { run(); });
  } catch (const std::system_error&) {
    if (is_listening_.exchange(false)) unlink(path_.c_str());
    listener_ = {};
    throw;
  }
  started_ = true;
  if (failure) std::rethrow_exception(failure);
}

// A job may close descriptors that it did not open, and then the number may be one of its own sockets.
bool Server::listener_is_ours() const {
  struct stat now {};
  return fstat(listener_.fd(), &now) == 0 && S_ISSOCK(now.st_mode) && now.st_ino == listener_inode_;
}

void Server::listen() {
  LocalSocket fresh = LocalSocket::listen_at(make_run_folder(*settings_), socket_name(process_), kOwnerOnly);
  if (!is_listening_) {
    listener_ = std::move(fresh);
  } else if (dup3(fresh.fd(), listener_.fd(), O_CLOEXEC) < 0) {  // a forked child may be reading the number
    return;
  }
  struct stat status {};
  fstat(listener_.fd(), &status);
  listener_inode_ = status.st_ino;
  is_listening_ = true;
}

void Server::restore() noexcept try {
  if (closed_) return;
  if (!is_listening_ || (access(path_.c_str(), F_OK) != 0 && errno == ENOENT)) listen();
  restore_files_();
} catch (const std::exception&) {
  // The next look tries again.
}

void Server::run() noexcept {
  for (Nanos next_look = monotonic_now() + kLookEvery;;) {
    const bool has_caller = listener_.wait(kLookEvery);
    if (is_listening_ && !listener_is_ours()) return;
    if (monotonic_now() >= next_look) {
      restore();
      next_look = monotonic_now() + kLookEvery;
      continue;
    }
    if (!has_caller) continue;
    if (LocalSocket connection = listener_.accept(); connection.valid())
      take(std::move(connection));
    else
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // out of descriptors
  }
}

void Server::take(LocalSocket connection) {
  if (!may_command(connection.peer().uid)) return;
  const auto request = connection.wait(kRequestTime) ? connection.receive<Request>() : std::nullopt;
  // A process that was frozen must not act on what was given up long ago.
  if (!request || connection.peer_has_left()) return;
  const bool has_room = ++answering_ <= kMostAtOnce;
  std::shared_ptr<LocalSocket> shared;
  try {
    if (!has_room) throw std::runtime_error("it is busy with other requests");
    shared = std::make_shared<LocalSocket>();
    std::swap(*shared, connection);
    start_background_thread("ringside-reply", [this, shared, request] {
      answer(*shared, *request);
      --answering_;
    });
  } catch (const std::exception& error) {
    --answering_;
    Reply refusal{.is_final = 1, .failed = 1, .process = process_};
    copy_text(refusal.text, error.what());
    (shared ? *shared : connection).send(refusal);
  }
}

void Server::answer(const LocalSocket& connection, const Request& request) const noexcept {
  Reply reply{.process = process_};
  try {
    handler_(request, reply, [&] { connection.send(reply); });
  } catch (const std::exception& error) {
    reply.failed = 1;
    copy_text(reply.text, error.what());
  }
  reply.is_final = 1;
  connection.send(reply);
}

void Server::close() {
  if (!started_) return;
  closed_ = true;
  unlink(path_.c_str());
  for (const Nanos deadline = monotonic_now() + kTimeToAnswerAtExit;
       answering_ > 0 && monotonic_now() < deadline;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Server::forget_in_child() {
  if (is_listening_ && listener_is_ours()) listener_ = {};
}

}  // namespace ringside::control
