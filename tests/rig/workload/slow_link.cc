#include "slow_link.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <map>
#include <string_view>

namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t packetBytes = 32 << 10;

SlowLink slowLink;
int ownRank = -1;
std::filesystem::path portFolder;
std::atomic<bool> isSlow;

std::filesystem::path portFile(int rank, decltype(&getsockname) whichEnd, int socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  whichEnd(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return portFolder / ("rank" + std::to_string(rank) + "-port" + std::to_string(address.sin_port));
}

int announcePort(int socket, long result) {
  const int error = errno;
  if (slowLink.sender >= 0) std::ofstream(portFile(ownRank, getsockname, socket)).flush();
  errno = error;
  return static_cast<int>(result);
}

bool isProxyThread() {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string_view(name).starts_with("NCCL Progress");
}

// Calls move(bytes) with as much as the link carries now.
template <typename Move>
ssize_t pace(int socket, int peer, size_t bytes, Move move) {
  thread_local const bool movesData = isProxyThread();
  thread_local std::map<int, bool> leadsToPeer;
  thread_local std::map<int, Clock::time_point> freeAt;
  if (!movesData) return move(bytes);
  if (!leadsToPeer.contains(socket))
    leadsToPeer[socket] = std::filesystem::exists(portFile(peer, getpeername, socket));
  if (!leadsToPeer[socket]) return move(bytes);

  const Clock::time_point now = Clock::now();
  if (slowLink.megabytesPerSecond == 0 || now < freeAt[socket]) return errno = EAGAIN, -1;
  const ssize_t moved = move(std::min(bytes, packetBytes));
  const double nanoseconds = static_cast<double>(moved) * 1000 / slowLink.megabytesPerSecond;
  if (moved > 0) freeAt[socket] = now + std::chrono::nanoseconds(static_cast<long>(nanoseconds));
  return moved;
}

}  // namespace

void prepareSlowLink(const SlowLink& link, int rank, const std::filesystem::path& folder) {
  slowLink = link;
  ownRank = rank;
  portFolder = folder;
}

void setLinkSlow(bool slow) { isSlow = slow; }

extern "C" {

int listen(int socket, int backlog) noexcept {
  return announcePort(socket, syscall(SYS_listen, socket, backlog));
}

int connect(int socket, const sockaddr* address, socklen_t size) {
  return announcePort(socket, syscall(SYS_connect, socket, address, size));
}

ssize_t send(int socket, const void* data, size_t bytes, int flags) {
  const auto move = [&](size_t part) { return sendto(socket, data, part, flags, nullptr, 0); };
  const bool paced = isSlow && !slowLink.behindBuffer && ownRank == slowLink.sender;
  return paced ? pace(socket, slowLink.receiver, bytes, move) : move(bytes);
}

ssize_t recv(int socket, void* data, size_t bytes, int flags) {
  const auto move = [&](size_t part) { return recvfrom(socket, data, part, flags, nullptr, nullptr); };
  const bool paced = isSlow && slowLink.behindBuffer && ownRank == slowLink.receiver;
  return paced ? pace(socket, slowLink.sender, bytes, move) : move(bytes);
}

}  // extern "C"
