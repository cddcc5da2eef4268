// A process's control socket. Its mode lets in only its user and root, and it checks each caller too.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <functional>

#include "common/base/local_socket.h"
#include "common/base/settings.h"
#include "common/control/protocol.h"

namespace ringside::control {

// Must live as long as the process.
class Server {
 public:
  // Fills in `reply`, and may send it early with `send`. What it throws becomes the reply.
  using Handler =
      std::function<void(const Request& request, Reply& reply, const std::function<void()>& send)>;

  // The run folder may be full for a time, and logind empties a user's part of /dev/shm at their last logout,
  // also under a batch job. So the server's thread makes its socket whenever there is none, even if this has
  // thrown std::runtime_error, and calls `restore_files` as often as it looks. `settings` must outlive it.
  void start(const Settings& settings, const ringside_process& process, Handler handler,
             std::function<void()> restore_files);
  // At exit: removes the socket, and gives requests a moment to be answered.
  void close();
  // A child that kept the socket open would pass for the process after its death.
  void forget_in_child();

 private:
  bool listener_is_ours() const;
  void listen();
  void restore() noexcept;
  void run() noexcept;
  void take(LocalSocket connection);
  void answer(const LocalSocket& connection, const Request& request) const noexcept;

  std::atomic<bool> is_listening_;  // the next one does not change after it
  LocalSocket listener_;
  std::atomic<bool> started_;  // nor do the next five after this
  const Settings* settings_ = nullptr;
  std::string path_;
  ringside_process process_{};
  Handler handler_;
  std::function<void()> restore_files_;
  std::atomic<ino_t> listener_inode_;
  std::atomic<bool> closed_;
  std::atomic<int> answering_;
};

}  // namespace ringside::control
