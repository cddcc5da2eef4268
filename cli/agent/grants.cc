#include "cli/agent/grants.h"

#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "analysis/text/phrases.h"
#include "cli/agent/shared_socket.h"
#include "cli/host/users.h"
#include "cli/io/output.h"
#include "common/base/text.h"
#include "common/map/bpf.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostCallers = 256, kMostCallersOfAUser = 32;
constexpr std::size_t kDefaultMaxMaps = 512;  // 2 GiB
constexpr Nanos kTimeToAsk = 2 * kSecond;

}  // namespace

Grants::Grants(const Settings& settings, const AgentOptions& options)
    : bpf_dir_(settings.bpf_dir),
      socket_path_(settings.agent_socket),
      maps_per_user_(options.maps_per_user),
      max_maps_(options.max_maps != 0 ? options.max_maps : std::max(kDefaultMaxMaps, maps_per_user_)) {
  namespace fs = std::filesystem;
  if (!bpf::is_on_bpffs(bpf_dir_)) throw std::runtime_error(bpf_dir_ + " is not on a bpffs");
  bpf::create_map();
  if (fs::create_directories(bpf_dir_))
    fs::permissions(bpf_dir_, fs::perms::others_write, fs::perm_options::remove);
  if (!is_safe_for_grants(bpf_dir_))
    throw std::runtime_error(bpf_dir_ + " is another user's, or anyone can rename what is in it");
  listener_ = listen_to_all_users(socket_path_);
}

Grants::~Grants() { unlink(socket_path_.c_str()); }

void Grants::serve_until(Nanos time) {
  if (std::exchange(user_is_full_, false)) remove_old_maps();
  if (std::exchange(host_is_full_, false)) remove_oldest_dead_maps();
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
  if (!socket.valid()) {
    usleep(10'000);  // out of descriptors
    return;
  }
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
      complain(fmt::format("no map for {}: {}", user_name(caller.peer.uid), error.what()));
  }
}

std::map<uid_t, std::size_t> Grants::count_maps() {
  std::map<uid_t, std::size_t> counts;
  for (const MapPlace& place : grant_places(bpf_dir_))
    if (const std::optional<Folder> folder = place.granted_to ? place.open() : std::nullopt)
      counts[*place.granted_to] = folder->list(kMapPrefix).size();
  for (auto& [user, ids] : ids_by_user_) {
    std::erase_if(ids, [](std::uint32_t id) { return !bpf::map_exists(id); });
    counts[user] = std::max(counts[user], ids.size());
  }
  return counts;
}

void Grants::check_limits(uid_t user) {
  std::map<uid_t, std::size_t> counts = count_maps();
  if (counts[user] >= maps_per_user_) {
    user_is_full_ = true;
    throw std::runtime_error(fmt::format("this user has reached the limit of {} (--maps-per-user)",
                                         count_of(maps_per_user_, "map")));
  }
  std::size_t total = 0;
  for (const auto& [owner, count] : counts) total += count;
  if (total >= max_maps_) {
    host_is_full_ = true;
    throw std::runtime_error(
        fmt::format("this host has reached the limit of {} (--max-maps)", count_of(max_maps_, "map")));
  }
}

// The pins stay root's, in a folder for each user. So the descriptor is the only way to a map, and the
// folder says whose it is, to this agent and to the next.
Descriptor Grants::map_for(const ucred& peer, const MapRequest& request) {
  if (request.map_version != RINGSIDE_MAP_VERSION)
    throw std::runtime_error(
        fmt::format("the agent makes maps of version {}, not {}", RINGSIDE_MAP_VERSION, request.map_version));
  const std::string folder = grant_folder_of(bpf_dir_, peer.uid),
                    path = folder + "/" + map_name(peer.pid, request.process);
  try {
    Folder::make_private(folder);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(folder + ": " + error.what());
  }
  if (!std::filesystem::exists(path)) {
    check_limits(peer.uid);
    ringside_process process = request.process;
    process.uid = peer.uid;
    create_pinned_map(path, process, /*weight=*/0);
  }
  bpf::PinnedMap pinned = bpf::open_pinned(path);
  ids_by_user_[peer.uid].insert(pinned.id);
  return std::move(pinned.fd);
}

void Grants::remove_old_maps() {
  for (const MapPlace& place : grant_places(bpf_dir_))
    remove_dead_maps(place, std::min(kDeadMapsKept, maps_per_user_ / 4), kDeadMapAge);
}

// Whoever's they are, until the dead hold at most a quarter of the limit. Their jobs' files stay.
void Grants::remove_oldest_dead_maps() {
  std::multimap<Nanos, std::string, std::greater<>> newest_first;
  for (const MapPlace& place : grant_places(bpf_dir_)) {
    try {
      if (const std::optional<Folder> folder = place.granted_to ? place.open() : std::nullopt)
        for (const DeadMap& map : find_dead_maps(*folder))
          newest_first.emplace(map.last_heard, folder->path_of(map.name));
    } catch (const std::runtime_error&) {
      continue;  // no map of ours is counted in it either
    }
  }
  // One goes in any case, as a job that lives is waiting for its place.
  const std::size_t keep = std::min(max_maps_ / 4, newest_first.size() * 3 / 4);
  std::size_t place = 0;
  for (const auto& [last_heard, path] : newest_first)
    if (place++ >= keep) unlink(path.c_str());
}

}  // namespace ringside::cli
