// A port that takes both TLS and plain HTTP, so that scrapes on loopback need no certificate.
//
// Connections that have shown no credential cannot keep others out: when there are too many, the oldest of
// the address with the most is closed.
#pragma once

#include <sys/socket.h>

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "common/base/clock.h"
#include "common/base/descriptor.h"

namespace ringside::cli {

bool is_loopback(const sockaddr& address);

class Listener {
 public:
  // It is called on the listener's thread, once the first byte has come.
  using OnConnection = std::function<void(Descriptor socket, const sockaddr_storage& peer, bool is_tls)>;

  // `address` is HOST:PORT. Throws std::runtime_error.
  explicit Listener(const std::string& address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { stop(); }

  void start(OnConnection on_connection);
  void stop();

  std::uint16_t port() const;
  bool is_on_loopback() const;
  // That connection has shown a credential. For any thread.
  void trust(int socket);

 private:
  struct Stranger {
    Descriptor socket;  // a copy, once it is handed on
    sockaddr_storage peer;
    std::string host;
    ino_t inode;
    Nanos since;
    bool is_handed_on = false;
  };

  void run(const std::stop_token& stop);
  void admit();
  // False if it is to be forgotten.
  bool attend_to(Stranger& stranger, bool has_event);
  void close_one_of_busiest_host();

  Descriptor socket_;
  sockaddr_storage address_{};
  OnConnection on_connection_;
  std::vector<Stranger> strangers_;  // oldest first
  std::mutex mutex_;
  std::vector<ino_t> trusted_;
  std::jthread thread_;
};

}  // namespace ringside::cli
