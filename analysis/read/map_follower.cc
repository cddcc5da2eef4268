#include "analysis/read/map_follower.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

namespace ringside::analysis {
namespace {

constexpr Nanos kRetryAfter = 30 * kSecond, kTimeToComeBack = 30 * kSecond;

bool cannot_be_right(const ringside_sample& sample) {
  return sample.kind >= kOperationKinds || sample.weight == 0 || sample.weight > kLargestWeight ||
         sample.duration_source > RINGSIDE_SOURCE_FABRIC || sample.start_unix_ns < 0 ||
         sample.start_unix_ns > kForever || sample.duration_ns > kForever / 2;
}

std::string normal_path(const std::string& path) { return std::filesystem::path(path).lexically_normal(); }

// The agent's map holds more than the job's file, but is blank until the job takes it up.
auto merit_of(const MapReader& map, const ringside_map_header& header) {
  const bool is_pin_in_use = map.is_bpf() && map.recorder().cpu_ns > 0;
  return std::tuple(is_pin_in_use, !map.is_bpf(), header.exited, header.heartbeat_unix_ns);
}

}  // namespace

std::size_t MapFollower::maps() const {
  return std::ranges::count_if(entries_, [](const auto& entry) { return entry.second.reader.has_value(); });
}

void MapFollower::skip(const std::string& path, Skip cause, const std::string& why) {
  Entry& entry = entries_[path];
  entry.reader.reset();
  entry.next_try = monotonic_now() + kRetryAfter;
  if (std::exchange(entry.complained, true)) return;
  ++skipped_[cause];
  on_skip_(path, why);
}

void MapFollower::skip(const std::string& path, const std::runtime_error& error) {
  const auto* bad = dynamic_cast<const BadMap*>(&error);
  skip(path, bad ? static_cast<Skip>(bad->cause) : kUnreadable, error.what());
}

void MapFollower::open(const std::string& path, std::optional<uid_t> granted_to,
                       const std::function<MapReader()>& open_reader) try {
  Entry& entry = entries_[path];
  entry.listed = true;
  // Its job has made it again. One that is only deleted can still be read.
  if (std::error_code ignored;
      entry.reader && entry.reader->is_deleted_file() && std::filesystem::exists(path, ignored)) {
    --open_by_user_[entry.followed.first.user];
    entry.reader.reset();
  }
  if (entry.reader || monotonic_now() < entry.next_try) return;
  const MapReader& reader = entry.reader.emplace(open_reader());
  const ProcessId id{granted_to.value_or(reader.owner()), reader.process().pid,
                     reader.process().start_unix_ns};
  entry.followed = {id, ""};
  if (++open_by_user_[id.user] > options_.maps_per_user)
    skip(path, kOverLimit, fmt::format("its user has more than {} maps", options_.maps_per_user));
} catch (const std::runtime_error& error) {
  skip(path, error);
}

void MapFollower::add(const std::string& path, MapReader reader) {
  entries_[normal_path(path)].next_try = 0;  // the last search may have come too late to open it
  open(normal_path(path), std::nullopt, [&] { return std::move(reader); });
}

void MapFollower::visit_ended_again() {
  for (auto& [followed, cursor] : cursors_) cursor.ended = false;
}

void MapFollower::search(const MapPlace& place) try {
  const std::optional<Folder> folder = place.open();
  if (!folder) return;
  for (const std::string& name : folder->list(kMapPrefix, options_.paths.empty() ? kMostEntries : SIZE_MAX))
    open(normal_path(folder->path_of(name)), place.granted_to, [&] { return MapReader(*folder, name); });
} catch (const std::runtime_error& error) {
  // It is usually closed to all but root, and then none of this user's maps is in it.
  if (options_.paths.empty() && place.path == default_bpf_dir()) return;
  entries_[place.path].listed = true;
  skip(place.path, error);
}

void MapFollower::find_maps() {
  for (auto& [path, entry] : entries_) entry.listed = false;
  if (options_.paths.empty())
    for (const MapPlace& place : places_of_host(options_.settings)) search(place);
  for (const std::string& path : options_.paths) {
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      search({.path = path, .granted_to = granted_user_of(path)});
      for (const MapPlace& place : grant_places(path)) search(place);
    } else {
      open(normal_path(path), granted_user_of(std::filesystem::path(path).parent_path()),
           [&] { return MapReader(path); });
    }
  }
}

// One map for each process.
std::map<MapFollower::Followed, const MapFollower::Entry*> MapFollower::choose_maps() {
  std::map<Followed, const Entry*> chosen;
  std::map<Followed, decltype(merit_of(std::declval<MapReader>(), {}))> merits;
  std::set<ProcessId> with_a_file;
  for (auto& [path, entry] : entries_) {
    if (!entry.reader) continue;
    const bool is_named_file = !options_.paths.empty() && !entry.reader->is_bpf();
    if (is_named_file && !with_a_file.insert(entry.followed.first).second) entry.followed.second = path;
    try {
      entry.header = entry.reader->checked_header();
      const auto merit = merit_of(*entry.reader, entry.header);
      const auto [best, is_first] = merits.try_emplace(entry.followed, merit);
      if (!is_first && merit <= best->second) continue;
      best->second = merit;
      chosen[entry.followed] = &entry;
    } catch (const std::runtime_error& error) {
      skip(path, error);
    }
  }
  return chosen;
}

std::optional<MapReading> MapFollower::read(const std::string& path, Entry& entry) try {
  MapReader& map = *entry.reader;
  Cursor& cursor = cursors_[entry.followed];
  const ringside_map_header& header = entry.header;
  const bool has_beaten =
      std::exchange(cursor.heartbeat, header.heartbeat_unix_ns) != header.heartbeat_unix_ns;
  if (cursor.ended && !has_beaten && (cursor.is_end_observed || map.ending().observed.gone_unix_ns == 0))
    return std::nullopt;
  // A fresh heartbeat spares a look in /proc.
  const bool is_surely_running = cursor.seen && has_beaten && !header.exited;
  const Liveness liveness = is_surely_running ? Liveness::kRunning : map.liveness();
  cursor.seen = true;
  cursor.ended = !is_alive(liveness);

  MapReader::State state = map.state(options_.waits_for_writers ? MapReader::kPatientAttempts : 1);
  if (!state.torn || options_.waits_for_writers) cursor.state = std::move(state);
  MapReading reading{path,         map,          entry.followed.first, map.process(), header,      liveness,
                     map.totals(), map.losses(), map.recorder(),       cursor.state,  map.ending()};
  cursor.is_end_observed = reading.ending.observed.gone_unix_ns != 0;
  if (options_.reads_samples) {
    map.skip_to(cursor.next_sample);
    MapReader::Batch batch = map.new_samples();
    cursor.next_sample = map.next_sample();
    reading.samples = std::move(batch.samples);
    reading.overwritten = batch.overwritten;
    reading.damaged = std::erase_if(reading.samples, cannot_be_right);
    reading.joined_late = !has_polled_ && batch.overwritten > 0;
  }
  reading.names = map.names();  // last, so that it has all that the rest uses
  return reading;
} catch (const std::runtime_error& error) {
  skip(path, error);
  return std::nullopt;
}

void MapFollower::poll(const std::function<void(const MapReading&)>& visit) {
  find_maps();
  std::map<Followed, const Entry*> chosen = choose_maps();
  for (auto& [path, entry] : entries_) {
    if (!entry.reader || chosen[entry.followed] != &entry) continue;
    if (const std::optional<MapReading> reading = read(path, entry)) visit(*reading);
  }
  // A map that has been removed has now been read for the last time.
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.listed; });
  std::set<Followed> known;
  open_by_user_.clear();
  for (const auto& [path, entry] : entries_) {
    known.insert(entry.followed);
    if (entry.reader) ++open_by_user_[entry.followed.first.user];
  }
  // A job makes its map again if it is deleted, with the samples that have been read already.
  const Nanos now = monotonic_now();
  for (auto& [followed, cursor] : cursors_)
    if (known.contains(followed)) cursor.listed_at = now;
  std::erase_if(cursors_, [&](const auto& entry) {
    const auto& [followed, cursor] = entry;
    return !known.contains(followed) &&
           (cursor.ended || cursors_.size() > kMostEntries || now - cursor.listed_at > kTimeToComeBack);
  });
  has_polled_ = true;
}

}  // namespace ringside::analysis
