#include "cli/host/watch.h"

#include <set>

#include "cli/host/places.h"

namespace ringside::cli {
namespace {

constexpr Nanos kRetryAfter = 30 * kSecond;

bool cannot_be_right(const ringside_sample& sample) {
  return sample.kind >= kOperationKinds || sample.weight == 0 || sample.weight > kLargestWeight ||
         sample.duration_source > RINGSIDE_SOURCE_FABRIC || sample.start_unix_ns < 0 ||
         sample.start_unix_ns > kForever || sample.duration_ns > kForever / 2;
}

}  // namespace

Watch::Watch(Settings settings, std::size_t maps_per_user, OnSkip on_skip)
    : settings_(std::move(settings)), maps_per_user_(maps_per_user), on_skip_(std::move(on_skip)) {}

std::size_t Watch::maps() const {
  return std::ranges::count_if(entries_, [](const auto& entry) { return entry.second.reader.has_value(); });
}

void Watch::skip(const std::string& path, Entry& entry, Skip cause, const std::string& why) {
  entry.reader.reset();
  entry.next_try = monotonic_now() + kRetryAfter;
  if (std::exchange(entry.complained, true)) return;
  ++skipped_[cause];
  on_skip_(path + ": skipped: " + why);
}

void Watch::skip(const std::string& path, Entry& entry, const std::runtime_error& error) {
  const auto* bad = dynamic_cast<const BadMap*>(&error);
  skip(path, entry, bad ? static_cast<Skip>(bad->cause) : kUnreadable, error.what());
}

void Watch::open(const std::string& path, Entry& entry, std::optional<uid_t> user) try {
  const MapReader& reader = entry.reader.emplace(path, Links::kRefuse);
  entry.id = {user.value_or(reader.owner()), reader.process().pid, reader.process().start_unix_ns};
  if (++open_by_user_[entry.id.user] > maps_per_user_)
    skip(path, entry, kOverLimit, "its user has more than " + std::to_string(maps_per_user_) + " maps");
} catch (const std::runtime_error& error) {
  skip(path, entry, error);
}

void Watch::find_maps() {
  open_by_user_.clear();
  for (auto& [path, entry] : entries_) {
    entry.listed = false;
    if (entry.reader) ++open_by_user_[entry.id.user];
  }
  const auto search = [this, now = monotonic_now()](const std::string& folder, std::optional<uid_t> user) {
    try {
      for (const std::string& path : list_maps(folder, kMostEntries)) {
        Entry& entry = entries_[path];
        entry.listed = true;
        if (!entry.reader && now >= entry.next_try) open(path, entry, user);
      }
    } catch (const std::system_error& error) {
      if (folder == default_bpf_dir()) return;  // usually closed to all but root
      Entry& entry = entries_[folder];
      entry.listed = true;
      skip(folder, entry, error);
    }
  };
  search(settings_.bpf_dir, std::nullopt);
  for (const auto& [folder, user] : grant_folders(settings_.bpf_dir)) search(folder, user);
  for (const std::string& folder : run_folders(settings_)) search(folder, std::nullopt);
}

std::optional<Reading> Watch::read(Entry& entry, const ringside_map_header& header,
                                   Progress& progress) const {
  MapReader& map = *entry.reader;
  const bool has_beaten =
      std::exchange(progress.heartbeat, header.heartbeat_unix_ns) != header.heartbeat_unix_ns;
  if (progress.ended && !has_beaten) return std::nullopt;
  const bool is_new = !std::exchange(progress.seen, true);
  const bool running = !header.exited && ((has_beaten && !is_new) || map.liveness() == Liveness::kRunning);
  progress.ended = !running;

  // A process that is stopped in mid-write stays so, and must not hold up the others.
  if (MapReader::State state = map.state(/*attempts=*/1); !state.torn) progress.state = std::move(state);
  map.skip_to(progress.next_sample);
  MapReader::Batch batch = map.new_samples();
  progress.next_sample = map.next_sample();
  const bool joined_late = !has_polled_ && batch.overwritten > 0;
  batch.overwritten += std::erase_if(batch.samples, cannot_be_right);
  return Reading{entry.id,     map.process(),  header,         running,          joined_late, map.totals(),
                 map.losses(), map.recorder(), progress.state, std::move(batch), map.names()};
}

void Watch::poll(const std::function<void(const Reading&)>& visit) {
  find_maps();
  struct Copy {
    const std::string* path;
    Entry* entry;
    ringside_map_header header;
  };
  // A process that has yet to take up the agent's map, or never does, is behind in that one.
  const auto merit = [](const Copy& copy) {
    return std::tuple(copy.header.exited, copy.header.heartbeat_unix_ns, copy.entry->reader->is_bpf());
  };
  std::map<ProcessId, Copy> latest;
  for (auto& [path, entry] : entries_) {
    if (!entry.reader) continue;
    try {
      const Copy copy{&path, &entry, entry.reader->checked_header()};
      Copy& best = latest.try_emplace(entry.id, copy).first->second;
      if (merit(copy) > merit(best)) best = copy;
    } catch (const std::runtime_error& error) {
      skip(path, entry, error);
    }
  }
  for (const auto& [id, copy] : latest) {
    std::optional<Reading> reading;
    try {
      reading = read(*copy.entry, copy.header, progress_[id]);
    } catch (const std::runtime_error& error) {
      skip(*copy.path, *copy.entry, error);
    }
    if (reading) visit(*reading);
  }
  // A map that has been removed has now been read for the last time.
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.listed; });
  std::set<ProcessId> known;
  for (const auto& [path, entry] : entries_) known.insert(entry.id);
  std::erase_if(progress_, [&](const auto& entry) { return !known.contains(entry.first); });
  has_polled_ = true;
}

}  // namespace ringside::cli
