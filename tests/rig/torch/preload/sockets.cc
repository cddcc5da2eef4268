// Keeps PyTorch's own sockets on loopback, and lets Python slow a link.
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "../../link/slow_link.h"

extern "C" {

// Before any communicator, on every rank.
void rigPrepareSlowLink(int sender, int receiver, double megabytesPerSecond) {
  const SlowLink link{
      .sender = sender, .receiver = receiver, .nics = {}, .megabytesPerSecond = megabytesPerSecond};
  prepareSlowLink(link, std::atoi(std::getenv("RANK")), std::getenv("RENDEZVOUS_DIR"));
}
void rigSetLinkSlow(bool slow) { setLinkSlow(slow); }

// TCPStore listens on every address, and has no setting for that.
int bind(int socket, const sockaddr* address, socklen_t size) noexcept {
  if (address->sa_family == AF_INET) {
    sockaddr_in local = *reinterpret_cast<const sockaddr_in*>(address);
    if (local.sin_addr.s_addr == INADDR_ANY) local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, socket, &local, sizeof local);
  }
  if (address->sa_family == AF_INET6) {
    constexpr in6_addr mappedLoopback = {{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}}};
    sockaddr_in6 local = *reinterpret_cast<const sockaddr_in6*>(address);
    if (IN6_IS_ADDR_UNSPECIFIED(&local.sin6_addr)) local.sin6_addr = mappedLoopback;
    return syscall(SYS_bind, socket, &local, sizeof local);
  }
  return syscall(SYS_bind, socket, address, size);
}

// It also asks for the name of each peer, which would be a query to the name server.
int getnameinfo(const sockaddr* address, socklen_t size, char* host, socklen_t hostSize, char* service,
                socklen_t serviceSize, int flags) {
  static const auto real = reinterpret_cast<decltype(&getnameinfo)>(dlsym(RTLD_NEXT, "getnameinfo"));
  return real(address, size, host, hostSize, service, serviceSize, flags | NI_NUMERICHOST);
}

}  // extern "C"
