#include "cli/agent/map_catcher.h"

#include <poll.h>
#include <sys/inotify.h>

#include "cli/io/output.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// A new folder holds this long a stretch of 100 jobs a second.
constexpr Nanos kLookForPlacesEvery = 250 * kMillisecond;
// Each keeps up to 4 MiB from being freed until the next round.
constexpr std::size_t kMostCaught = 128;
constexpr std::size_t kMostNames = 8192;

}  // namespace

MapCatcher::MapCatcher(Settings settings)
    : settings_(std::move(settings)), events_(Descriptor::adopt(inotify_init1(IN_CLOEXEC | IN_NONBLOCK))) {
  if (!events_.valid()) {
    complain("jobs that last under a second may be missed, as there is no inotify: " + error_text(errno));
    return;
  }
  watch_new_places();
  caught_.clear();  // the first round finds these
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void MapCatcher::hand_to(analysis::MapFollower& follower) {
  std::unique_lock lock(mutex_);
  std::vector<Caught> caught = std::exchange(caught_, {});
  const std::set<std::string> gone = std::exchange(gone_, {});
  lock.unlock();
  missed_ += std::ranges::count_if(
      gone, [this](const std::string& name) { return !read_[0].contains(name) && !read_[1].contains(name); });
  for (Caught& one : caught) follower.add(one.path, std::move(one.reader));
}

void MapCatcher::note_read(const std::string& path) {
  if (read_[0].size() == kMostNames) read_[1] = std::exchange(read_[0], {});
  read_[0].insert(path.substr(path.rfind('/') + 1));
}

bool MapCatcher::is_full() {
  const std::lock_guard lock(mutex_);
  return caught_.size() >= kMostCaught || gone_.size() >= kMostNames;
}

void MapCatcher::run(const std::stop_token& stop) {
  for (Nanos next_look = 0; !stop.stop_requested();) {
    if (monotonic_now() >= next_look) {
      watch_new_places();
      next_look = monotonic_now() + kLookForPlacesEvery;
    }
    // Beyond its limit it leaves the events in the kernel's queue, so that those maps are still counted.
    pollfd events{is_full() ? -1 : events_.get(), POLLIN};
    if (poll(&events, 1, kLookForPlacesEvery / kMillisecond) > 0) read_events();
  }
}

// The maps that the agent grants are left out, as only it removes them.
void MapCatcher::watch_new_places() {
  std::vector<MapPlace> places = run_places(settings_);
  places.push_back({settings_.bpf_dir});
  std::map<int, Folder> before = std::exchange(watched_, {});
  for (const MapPlace& place : places) {
    try {
      std::optional<Folder> folder = place.open();
      const int watch = folder ? inotify_add_watch(events_.get(), folder->descriptor().proc_path().c_str(),
                                                   IN_CREATE | IN_MOVED_TO)
                               : -1;
      if (watch < 0) continue;
      const Folder& added = watched_.try_emplace(watch, std::move(*folder)).first->second;
      if (before.erase(watch) > 0) continue;
      for (const std::string& name : added.list(kMapPrefix, kMostCaught)) catch_map(added, name);
    } catch (const std::runtime_error&) {
      continue;  // the follower tells of a folder that cannot be trusted
    }
  }
  for (const auto& [watch, gone] : before) inotify_rm_watch(events_.get(), watch);
}

void MapCatcher::read_events() {
  alignas(inotify_event) std::array<char, 1 << 11> buffer{};
  const ssize_t bytes = read(events_.get(), buffer.data(), buffer.size());
  for (ssize_t at = 0; at < bytes;) {
    const auto& event = *reinterpret_cast<const inotify_event*>(buffer.data() + at);
    at += static_cast<ssize_t>(sizeof event + event.len);
    if (event.mask & IN_Q_OVERFLOW) ++missed_;  // at least
    const auto place = watched_.find(event.wd);
    if (place != watched_.end() && event.len > 0 && std::string_view(event.name).starts_with(kMapPrefix))
      catch_map(place->second, event.name);
  }
}

void MapCatcher::catch_map(const Folder& folder, const std::string& name) try {
  Caught caught{folder.path_of(name), MapReader(folder, name)};
  const std::lock_guard lock(mutex_);
  caught_.push_back(std::move(caught));
} catch (const std::system_error& error) {
  const std::lock_guard lock(mutex_);
  if (error.code() == std::errc::no_such_file_or_directory) gone_.insert(name);
} catch (const std::runtime_error&) {
  // The follower tells of what is no map.
}

}  // namespace ringside::cli
