#include "cli/agent/grants.h"

#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "cli/host/places.h"
#include "cli/output.h"
#include "cli/phrases.h"
#include "common/base/text.h"
#include "common/map/libbpf.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostCallers = 256, kMostCallersOfAUser = 32;
constexpr Nanos kTimeToAsk = 2 * kSecond;

}  // namespace

Grants::Grants(const Settings& settings, std::size_t maps_per_user)
    : bpf_dir_(settings.bpf_dir), socket_path_(settings.agent_socket), maps_per_user_(maps_per_user) {
  namespace fs = std::filesystem;
  if (!bpf::is_on_bpffs(bpf_dir_)) throw std::runtime_error(bpf_dir_ + " is not on a bpffs");
  bpf::create_map();
  fs::create_directories(bpf_dir_);
  if (LocalSocket::connect_to(socket_path_).valid())
    throw std::runtime_error("another agent answers on " + socket_path_);
  if (const auto status = fs::symlink_status(socket_path_); fs::exists(status) && !fs::is_socket(status))
    throw std::runtime_error(socket_path_ + " is not a socket, and would be lost");
  if (const fs::path folder = fs::path(socket_path_).parent_path(); fs::create_directories(folder))
    fs::permissions(folder, fs::perms{0755});
  listener_ = LocalSocket::listen_at(socket_path_, 0666);
}

Grants::~Grants() { unlink(socket_path_.c_str()); }

void Grants::serve_until(Nanos time) {
  if (std::exchange(is_crowded_, false)) remove_old_maps();
  for (Nanos now = monotonic_now(); now < time; now = monotonic_now()) {
    std::vector<pollfd> sockets{{listener_.fd(), POLLIN}};
    for (const Caller& caller : callers_) sockets.push_back({caller.socket.fd(), POLLIN});
    if (poll(sockets.data(), sockets.size(), static_cast<int>((time - now) / kMillisecond) + 1) < 0) return;
    if (sockets.front().revents) admit();
    std::erase_if(callers_, [&](const Caller& caller) {
      if (!caller.socket.wait(0)) return now > caller.deadline;
      answer(caller);
      return true;
    });
  }
}

void Grants::admit() {
  LocalSocket socket = listener_.accept();
  if (!socket.valid()) return void(usleep(10'000));  // out of descriptors
  const ucred peer = socket.peer();
  const std::size_t own =
      std::ranges::count(callers_, peer.uid, [](const Caller& caller) { return caller.peer.uid; });
  // One that is turned away asks again.
  if (own < kMostCallersOfAUser && callers_.size() < kMostCallers)
    callers_.push_back({std::move(socket), peer, monotonic_now() + kTimeToAsk});
}

void Grants::answer(const Caller& caller) {
  const std::optional<MapRequest> request = caller.socket.receive<MapRequest>();
  if (!request || caller.socket.peer_has_left()) return;
  try {
    caller.socket.send(MapGrant{}, map_for(caller.peer, *request));
    ++granted;
  } catch (const std::runtime_error& error) {
    MapGrant refusal{};
    copy_text(refusal.refusal, error.what());
    caller.socket.send(refusal);
    ++refused;
    if (told_of_.insert(caller.peer.uid).second)
      complain(words("no map for ", user_name(caller.peer.uid), ": ", error.what()));
  }
}

void Grants::check_quota(uid_t user, const std::string& folder) {
  std::set<std::uint32_t>& ids = ids_by_user_[user];
  std::erase_if(ids, [](std::uint32_t id) { return !bpf::map_exists(id); });
  if (std::max(list_maps(folder).size(), ids.size()) < maps_per_user_) return;
  is_crowded_ = true;
  throw std::runtime_error(
      words("this user has reached the limit of ", count_of(maps_per_user_, "map"), " (--maps-per-user)"));
}

// The pins stay root's, in a folder for each user. So the descriptor is the only way to a map, and the
// folder says whose it is, to this agent and to the next.
Descriptor Grants::map_for(const ucred& peer, const MapRequest& request) {
  if (request.map_version != RINGSIDE_MAP_VERSION)
    throw std::runtime_error(
        words("the agent makes maps of version ", RINGSIDE_MAP_VERSION, ", not ", request.map_version));
  const std::string folder = grant_folder_of(bpf_dir_, peer.uid),
                    path = folder + "/" + map_name(peer.pid, request.process);
  if (!std::filesystem::exists(path)) {
    check_quota(peer.uid, folder);
    make_private_folder(folder);
    ringside_process process = request.process;
    process.uid = peer.uid;
    create_pinned_map(path, process, /*weight=*/0);
  }
  bpf::PinnedMap pinned = bpf::open_pinned(path);
  ids_by_user_[peer.uid].insert(pinned.id);
  return std::move(pinned.fd);
}

void Grants::remove_old_maps() {
  for (const GrantFolder& folder : grant_folders(bpf_dir_))
    remove_dead_maps(folder.path, std::min(kDeadMapsKept, maps_per_user_ / 4), kDeadMapAge);
}

}  // namespace ringside::cli
