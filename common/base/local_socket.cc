#include "common/base/local_socket.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/base/text.h"

namespace ringside {
namespace {

constexpr int kBacklog = 128;

// Reaches a file through an open descriptor, as an address holds only 107 bytes.
sockaddr_un address_through(const Descriptor& opened, const std::string& rest = "") {
  sockaddr_un address{.sun_family = AF_UNIX};
  copy_text(address.sun_path, opened.proc_path() + rest);
  return address;
}

struct Envelope {
  Envelope(void* data, std::size_t bytes, bool with_descriptor) : part{data, bytes} {
    if (!with_descriptor) return;
    header.msg_control = control;
    header.msg_controllen = CMSG_LEN(sizeof(int));  // the kernel closes any that do not fit
  }

  iovec part;
  msghdr header{.msg_iov = &part, .msg_iovlen = 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
};

}  // namespace

LocalSocket LocalSocket::make() {
  return LocalSocket(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// It gets its name last, so whoever is refused by a socket knows that its owner has gone.
LocalSocket LocalSocket::listen_at(const Folder& folder, const std::string& name, mode_t mode) {
  const std::string draft = ".socket-" + std::to_string(unix_now()) + "-" + std::to_string(getpid());
  const sockaddr_un address = address_through(folder.descriptor(), "/" + draft);
  const int at = folder.descriptor().get();
  LocalSocket listener = make();
  if (!listener.valid() ||
      bind(listener.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      chmod(folder.open(draft, O_PATH).proc_path().c_str(), mode) != 0 ||
      listen(listener.fd(), kBacklog) != 0 || renameat(at, draft.c_str(), at, name.c_str()) != 0) {
    const int error = errno;
    folder.remove(draft);
    throw_error(error, "cannot listen on " + folder.path_of(name));
  }
  return listener;
}

LocalSocket LocalSocket::connect_to(const std::string& path) {
  return connect_to(Descriptor::open(path, O_PATH | O_NOFOLLOW));
}

LocalSocket LocalSocket::connect_to(const Descriptor& file) {
  LocalSocket connection = file.valid() ? make() : LocalSocket();
  const sockaddr_un address = address_through(file);
  if (connection.valid() &&
      connect(connection.fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
    return connection;
  return {};
}

LocalSocket LocalSocket::accept() const {
  return LocalSocket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

ucred LocalSocket::peer() const {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

bool LocalSocket::wait(Nanos timeout) const {
  pollfd watched{fd(), POLLIN};
  const timespec span{timeout / kSecond, timeout % kSecond};
  return ppoll(&watched, 1, &span, nullptr) > 0;
}

bool LocalSocket::peer_has_left() const {
  pollfd watched{fd(), 0};
  return poll(&watched, 1, 0) > 0;
}

bool LocalSocket::send_bytes(const void* data, std::size_t bytes, const Descriptor& attached) const {
  Envelope envelope(const_cast<void*>(data), bytes, attached.valid());
  if (cmsghdr* control = CMSG_FIRSTHDR(&envelope.header)) {
    const int attached_fd = attached.get();
    control->cmsg_len = CMSG_LEN(sizeof attached_fd);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &attached_fd, sizeof attached_fd);
  }
  return sendmsg(fd(), &envelope.header, MSG_NOSIGNAL) >= 0;
}

bool LocalSocket::receive_bytes(void* data, std::size_t bytes, Descriptor* attached) const {
  Envelope envelope(data, bytes, attached != nullptr);
  if (recvmsg(fd(), &envelope.header, MSG_CMSG_CLOEXEC) <= 0) return false;
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  if (attached && control && control->cmsg_type == SCM_RIGHTS) {
    int attached_fd = -1;
    std::memcpy(&attached_fd, CMSG_DATA(control), sizeof attached_fd);
    *attached = Descriptor::adopt(attached_fd);
  }
  return true;
}

}  // namespace ringside
