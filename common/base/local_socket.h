// Unix sockets that carry whole, fixed-size messages. Nothing here blocks for longer than it is told to.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <type_traits>

#include "common/base/clock.h"
#include "common/base/folder.h"

namespace ringside {

class LocalSocket {
 public:
  LocalSocket() = default;

  // Replaces what has that name. Throws std::runtime_error.
  static LocalSocket listen_at(const Folder& folder, const std::string& name, mode_t mode);
  // On failure these three give a socket that is not valid, and errno says why.
  static LocalSocket connect_to(const std::string& path);
  static LocalSocket connect_to(const Descriptor& file);
  LocalSocket accept() const;

  bool valid() const { return fd_.valid(); }
  int fd() const { return fd_.get(); }
  // As the kernel saw the other end, in our namespaces' numbers.
  ucred peer() const;
  // Whether there is a message, a connection or an end to read.
  bool wait(Nanos timeout) const;
  bool peer_has_left() const;

  template <typename Message>
  bool send(const Message& message, const Descriptor& attached = {}) const {
    static_assert(std::is_trivially_copyable_v<Message>);
    return send_bytes(&message, sizeof message, attached);
  }

  // What a short message lacks is zero, and the rest of a long one is dropped.
  template <typename Message>
  std::optional<Message> receive(Descriptor* attached = nullptr) const {
    Message message{};
    return receive_bytes(&message, sizeof message, attached) ? std::optional(message) : std::nullopt;
  }

 private:
  explicit LocalSocket(int fd) : fd_(Descriptor::adopt(fd)) {}
  static LocalSocket make();
  bool send_bytes(const void* data, std::size_t bytes, const Descriptor& attached) const;
  bool receive_bytes(void* data, std::size_t bytes, Descriptor* attached) const;

  Descriptor fd_;
};

}  // namespace ringside
