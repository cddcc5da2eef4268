#include "cli/fleet/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>

namespace ringside::cli {
namespace {

constexpr std::size_t kMostStrangers = 256;
constexpr Nanos kTimeForFirstByte = 5 * kSecond, kLongestStay = 60 * kSecond;
constexpr int kLookAtStrangersEveryMs = 100;
constexpr char kTlsHandshake = 0x16;

const sockaddr& as_address(const sockaddr_storage& storage) {
  return reinterpret_cast<const sockaddr&>(storage);
}

ino_t inode_of(int socket) {
  struct stat status {};
  fstat(socket, &status);
  return status.st_ino;
}

std::string host_of(const sockaddr_storage& peer) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(&as_address(peer), sizeof peer, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace

bool is_loopback(const sockaddr& address) {
  if (address.sa_family == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  const in6_addr& six = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&six) || (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET);
}

Listener::Listener(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), address.substr(colon + 1).c_str(), &hints, &found))
    throw std::runtime_error("cannot listen on " + address + ": " + gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> held(found, freeaddrinfo);
  socket_ = Descriptor::adopt(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1, no = 0;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (found->ai_family == AF_INET6) setsockopt(socket_.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  socklen_t size = sizeof address_;
  if (bind(socket_.get(), found->ai_addr, found->ai_addrlen) != 0 || listen(socket_.get(), SOMAXCONN) != 0 ||
      getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address_), &size) != 0)
    throw_error(errno, "cannot listen on " + address);
}

void Listener::start(OnConnection on_connection) {
  on_connection_ = std::move(on_connection);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Listener::stop() {
  thread_.request_stop();
  shutdown(socket_.get(), SHUT_RDWR);  // which ends the poll
  thread_ = {};
}

// It has the same place in both families.
std::uint16_t Listener::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in&>(address_).sin_port);
}

bool Listener::is_on_loopback() const { return is_loopback(as_address(address_)); }

void Listener::trust(int socket) {
  const std::lock_guard lock(mutex_);
  trusted_.push_back(inode_of(socket));
}

void Listener::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::vector<pollfd> sockets{{socket_.get(), POLLIN}};
    for (const Stranger& stranger : strangers_)
      sockets.push_back(
          {stranger.socket.get(), static_cast<short>(stranger.is_handed_on ? POLLRDHUP : POLLIN)});
    poll(sockets.data(), sockets.size(), strangers_.empty() ? -1 : kLookAtStrangersEveryMs);
    std::unique_lock lock(mutex_);
    const std::vector<ino_t> trusted = std::exchange(trusted_, {});
    lock.unlock();
    std::size_t place = 0;
    for (Stranger& stranger : std::exchange(strangers_, {})) {
      const bool has_event = sockets[++place].revents != 0;
      if (std::ranges::count(trusted, stranger.inode) == 0 && attend_to(stranger, has_event))
        strangers_.push_back(std::move(stranger));
    }
    if (sockets.front().revents & POLLIN) admit();
  }
}

bool Listener::attend_to(Stranger& stranger, bool has_event) {
  if (!has_event) {
    if (monotonic_now() < stranger.since + (stranger.is_handed_on ? kLongestStay : kTimeForFirstByte))
      return true;
    shutdown(stranger.socket.get(), SHUT_RDWR);
    return false;
  }
  char first = 0;
  if (stranger.is_handed_on || recv(stranger.socket.get(), &first, 1, MSG_PEEK) != 1) return false;
  if (Descriptor copy = stranger.socket.duplicate(); copy.valid()) {
    on_connection_(std::move(copy), stranger.peer, first == kTlsHandshake);
    stranger.is_handed_on = true;
  }
  return stranger.is_handed_on;
}

void Listener::admit() {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  Descriptor socket = Descriptor::adopt(
      accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    usleep(10'000);  // out of descriptors
    return;
  }
  if (strangers_.size() == kMostStrangers) close_one_of_busiest_host();
  const ino_t inode = inode_of(socket.get());
  strangers_.push_back({std::move(socket), peer, host_of(peer), inode, monotonic_now()});
}

void Listener::close_one_of_busiest_host() {
  std::map<std::string_view, std::size_t> counts;
  for (const Stranger& stranger : strangers_) ++counts[stranger.host];
  const auto oldest = std::ranges::max_element(
      strangers_, {}, [&](const Stranger& stranger) { return counts[stranger.host]; });
  shutdown(oldest->socket.get(), SHUT_RDWR);
  strangers_.erase(oldest);
}

}  // namespace ringside::cli
