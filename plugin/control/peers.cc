#include "plugin/control/peers.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/local_socket.h"
#include "common/base/text.h"
#include "common/map/places.h"
#include "plugin/base/log.h"
#include "plugin/base/thread.h"

namespace ringside::control {
namespace {

// Each takes one of the job's descriptors for a moment.
constexpr std::size_t kMostPeers = 128;
constexpr Nanos kTimeToHear = 5 * kSecond;

LocalSocket connect_in(const Folder& folder, const std::string& name) {
  try {
    return LocalSocket::connect_to(folder.open(name, O_PATH));
  } catch (const std::runtime_error&) {
    return {};  // it has exited since
  }
}

void tell_all(const Folder& folder, const ringside_process& process, const Request& request) {
  std::vector<LocalSocket> peers;
  for (const std::string& name : folder.list(kSocketPrefix)) {
    if (peers.size() == kMostPeers) break;
    if (name == socket_name(process)) continue;
    if (LocalSocket peer = connect_in(folder, name); peer.valid() && peer.send(request))
      peers.push_back(std::move(peer));
  }
  // A process drops a request whose sender has left.
  const Nanos deadline = monotonic_now() + kTimeToHear;
  for (const LocalSocket& peer : peers) peer.wait(std::max<Nanos>(deadline - monotonic_now(), 0));
}

void warn_of_failure(const std::exception& error) {
  warn(std::string("cannot tell this host's other ranks of the hang: ") + error.what());
}

void tell_in_background(const Settings& settings, const ringside_process& process, Request request) {
  copy_text(request.host, text_of(process.host));
  try {
    start_background_thread("ringside-peers", [&settings, process, request] {
      try {
        tell_all(make_run_folder(settings), process, request);
      } catch (const std::exception& error) {
        warn_of_failure(error);
      }
    });
  } catch (const std::system_error& error) {
    warn_of_failure(error);
  }
}

}  // namespace

void tell_peers_of_hang(const Settings& settings, const ringside_process& process,
                        const std::vector<std::uint64_t>& comms) {
  Request request{.verb = Verb::kPeerHangs};
  std::copy_n(comms.begin(), std::min(comms.size(), request.comms.size()), request.comms.begin());
  tell_in_background(settings, process, request);
}

void tell_peers_of_calls(const Settings& settings, const ringside_process& process,
                         const std::vector<CallCount>& calls) {
  Request request{.verb = Verb::kPeerIsIdle, .calls = {}};
  std::copy_n(calls.begin(), std::min(calls.size(), request.calls.size()), request.calls.begin());
  tell_in_background(settings, process, request);
}

}  // namespace ringside::control
