#include "cli/probes/lookout.h"

#include "cli/probes/processes.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

constexpr Nanos kFindMapsEvery = 250 * kMillisecond;
constexpr std::chrono::seconds kLookAtStartsEvery(1), kRanksOutliveLauncher(60);
constexpr Nanos kStandstillForStack = 2 * kSecond, kTimeToExit = 10 * kSecond;
constexpr std::size_t kMostProcessesWatched = 512;

// A round can fail for lack of threads or memory, which must not end the agent.
template <typename Round>
void repeat_until(const std::stop_token& stop, Round round) {
  while (!stop.stop_requested()) {
    try {
      round();
    } catch (const std::exception&) {
      std::this_thread::sleep_for(kLookAtStartsEvery);
    }
  }
}

}  // namespace

Lookout::Lookout(Settings settings, OnFailedStart on_failed_start, pid_t ancestor)
    : settings_(std::move(settings)), on_failed_start_(std::move(on_failed_start)), ancestor_(ancestor) {
  if (settings_.probes_off.has(ProbeKind::kExit)) return;
  if (ancestor != 0) watch(ancestor, {});
  ends_thread_ = std::jthread([this](const std::stop_token& stop) { watch_ends(stop); });
  // It has a thread of its own, as /proc can block on a sick process.
  starts_thread_ = std::jthread([this](const std::stop_token& stop) { watch_starts(stop); });
}

Lookout::Key Lookout::key_of(const ringside_process& process, uid_t user) {
  return {user, process.pid_namespace, process.pid, process.start_ticks};
}

void Lookout::watch(pid_t pid, const Key& key) {
  const bool is_of_job = ancestor_ != 0 && descends_from(ancestor_, pid);
  const std::lock_guard lock(mutex_);
  if (keys_.size() >= kMostProcessesWatched && !keys_.contains(pid)) return;
  watcher_.watch(pid);
  if (!watcher_.is_watching(pid)) return;
  keys_[pid] = key;
  if (is_of_job) of_job_.insert(pid);
}

// Only this thread changes maps_, so it reads them without the lock.
void Lookout::find_maps() {
  std::map<std::string, KnownMap> maps;
  const auto add_those_in = [&](const MapPlace& place, const Folder& folder) {
    for (const std::string& name : folder.list(kMapPrefix, kMostEntries)) {
      const std::string path = folder.path_of(name);
      if (const auto known = maps_.find(path); known != maps_.end()) {
        maps.insert(*known);
        continue;
      }
      KnownMap& found = maps[path] = {place, name, {}};
      try {
        const MapReader map(folder, name);
        const uid_t user = place.granted_to.value_or(map.owner());
        found.key = key_of(map.process(), user);
        if (const pid_t pid = find_process(map.process(), user)) watch(pid, found.key);
      } catch (const std::runtime_error&) {
        continue;  // those who read it say what is wrong with it
      }
    }
  };
  for (const MapPlace& place : places_of_host(settings_)) {
    try {
      if (const std::optional<Folder> folder = place.open()) add_those_in(place, *folder);
    } catch (const std::runtime_error&) {
      continue;  // it is closed to us, and so has none of ours
    }
  }
  const std::lock_guard lock(mutex_);
  maps_ = std::move(maps);
}

void Lookout::record(const EndWatcher::Ended& ended) {
  std::unique_lock lock(mutex_);
  const auto key = keys_.extract(ended.pid);
  auto starting = starting_.extract(ended.pid);
  lock.unlock();
  bool has_map = false;
  for (const auto& [path, known] : maps_) {
    if (!key || known.key != key.mapped() || known.key == Key()) continue;
    has_map = true;
    try {
      if (const std::optional<Folder> folder = known.place.open())
        MapReader(*folder, known.name).write_observed_ending(ended.observed);
    } catch (const std::runtime_error&) {
      continue;  // a verdict then says that it cannot tell how this rank ended
    }
  }
  if (!has_map && starting && (ended.observed.has_wait_status == 0 || ended.observed.wait_status != 0)) {
    auto& [latest, still] = starting.mapped();
    analysis::Snapshot& snapshot =
        still && ended.observed.gone_unix_ns - still->heartbeat < kTimeToExit ? *still : latest;
    snapshot.liveness = Liveness::kDead;
    snapshot.ending.observed = ended.observed;
    // It has no heartbeat, and takes no longer than this to exit.
    snapshot.heartbeat = ended.observed.gone_unix_ns - 2 * kFindMapsEvery;
    on_failed_start_(snapshot);
  }
  lock.lock();
  of_job_.erase(ended.pid);
  changed_.notify_all();
}

void Lookout::watch_ends(const std::stop_token& stop) {
  repeat_until(stop, [this] {
    const std::vector<EndWatcher::Ended> ended = watcher_.wait(kFindMapsEvery);
    find_maps();
    for (const EndWatcher::Ended& one : ended) record(one);
  });
}

void Lookout::watch_starts(const std::stop_token& stop) {
  const auto has_map = [this](const ringside_process& process, uid_t user) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(
        maps_, [key = key_of(process, user)](const auto& map) { return map.second.key == key; });
  };
  Starts starts(settings_, has_map, ancestor_);
  repeat_until(stop, [&] {
    starts.look();
    starts.read_stacks_after(kStandstillForStack);
    std::vector<StartingRank> ranks = starts.ranks();
    for (const StartingRank& rank : ranks) watch(rank.pid, key_of(rank.snapshot.process, rank.snapshot.user));
    std::unique_lock lock(mutex_);
    std::map<pid_t, Starting> starting;
    for (auto& [pid, snapshot, stands_still] : ranks) {
      std::optional<analysis::Snapshot> still = stands_still ? snapshot : std::move(starting_[pid].still);
      starting.emplace(pid, Starting{std::move(snapshot), std::move(still)});
    }
    // The end of one that has just gone is yet to be recorded, and that of another may have been.
    for (auto& [pid, known] : starting_)
      if (!owner_of(pid)) starting.try_emplace(pid, std::move(known));
    std::erase_if(starting, [this](const auto& rank) { return !keys_.contains(rank.first); });
    starting_ = std::move(starting);
    changed_.wait_for(lock, stop, kLookAtStartsEvery, [] { return false; });
  });
}

std::vector<analysis::Snapshot> Lookout::starting_ranks() const {
  const std::lock_guard lock(mutex_);
  std::vector<analysis::Snapshot> snapshots;
  snapshots.reserve(starting_.size());
  for (const auto& [pid, known] : starting_) snapshots.push_back(known.latest);
  return snapshots;
}

void Lookout::wait_for_job() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !of_job_.contains(ancestor_); });
  changed_.wait_for(lock, kRanksOutliveLauncher, [this] { return of_job_.empty(); });
}

}  // namespace ringside::cli
