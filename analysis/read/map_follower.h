// Follows processes through their maps, as they come and go. It trusts nothing in a map.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "common/map/places.h"
#include "common/map/reader.h"
#include "common/model/sample.h"

namespace ringside::analysis {

// The user is the kernel's word, so no process can pass for another user's.
struct ProcessId {
  uid_t user;
  std::int32_t pid;
  Nanos start;
  auto operator<=>(const ProcessId&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One process at one moment. It lasts only for the visit.
struct MapReading {
  const std::string& path;
  const MapReader& map;
  ProcessId id;
  ringside_process process;
  ringside_map_header header;
  Liveness liveness;
  std::vector<ringside_total> totals;
  ringside_losses losses;
  ringside_recorder recorder;
  const MapReader::State& state;
  ringside_ending ending;
  NameTable names{};

  // Since the last reading: the new samples, and how many were missed or cannot be right.
  std::vector<ringside_sample> samples{};
  std::uint64_t overwritten = 0, damaged = 0;
  bool joined_late = false;  // it was there before the follower began, and its map had wrapped

  bool is_alive() const { return ringside::is_alive(liveness); }
};

class MapFollower {
 public:
  struct Options {
    std::vector<std::string> paths{};  // maps, and folders of them
    Settings settings{};               // with no paths, the places of this host
    std::size_t maps_per_user = SIZE_MAX;
    bool reads_samples = true;
    // Whether to wait a moment for a state that is being written, and then take it torn. Otherwise the last
    // whole one stays, so that a process that is stopped in mid-write holds up nobody.
    bool waits_for_writers = false;
  };
  enum Skip {
    kCorrupt = BadMap::kCorrupt,
    kShrunk = BadMap::kShrunk,
    kNewer = BadMap::kNewer,
    kUnreadable,
    kOverLimit,
    kSkips
  };
  // Once for each map or folder.
  using OnSkip = std::function<void(const std::string& path, const std::string& cause)>;

  MapFollower(Options options, OnSkip on_skip) : options_(std::move(options)), on_skip_(std::move(on_skip)) {}

  // Visits each running process, and each other one once, and again if its exit status comes later, in the
  // order of their paths.
  void poll(const std::function<void(const MapReading&)>& visit);

  // The next poll visits it, even if it has been removed by then.
  void add(const std::string& path, MapReader reader);
  // The next poll also visits the processes that have ended.
  void visit_ended_again();

  std::size_t maps() const;
  // A map counts once, however long it stays.
  const std::array<std::uint64_t, kSkips>& skipped() const { return skipped_; }

 private:
  // With a path, for a further snapshot of the process among the files that a user has named.
  using Followed = std::pair<ProcessId, std::string>;

  struct Entry {
    std::optional<MapReader> reader;
    Followed followed{};
    ringside_map_header header{};
    bool listed = false, complained = false;
    Nanos next_try = 0;
  };
  // A process has two maps once the agent has given it one, and this is kept across them.
  struct Cursor {
    std::uint64_t next_sample = 0;
    Nanos heartbeat = 0, listed_at = 0;
    bool seen = false, ended = false, is_end_observed = false;
    MapReader::State state;
  };

  void find_maps();
  void search(const MapPlace& place);
  void open(const std::string& path, std::optional<uid_t> granted_to,
            const std::function<MapReader()>& open_reader);
  void skip(const std::string& path, Skip cause, const std::string& why);
  void skip(const std::string& path, const std::runtime_error& error);
  std::map<Followed, const Entry*> choose_maps();
  std::optional<MapReading> read(const std::string& path, Entry& entry);

  Options options_;
  OnSkip on_skip_;
  std::map<std::string, Entry> entries_;
  std::map<uid_t, std::size_t> open_by_user_;
  std::map<Followed, Cursor> cursors_;
  std::array<std::uint64_t, kSkips> skipped_{};
  bool has_polled_ = false;
};

}  // namespace ringside::analysis
