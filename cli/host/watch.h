// Follows this host's processes through their maps, as they come and go. It trusts nothing in a map.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "common/base/settings.h"
#include "common/map/reader.h"
#include "common/model/sample.h"

namespace ringside::cli {

// The user is the kernel's word, so no process can pass for another user's.
struct ProcessId {
  uid_t user;
  std::int32_t pid;
  Nanos start;
  auto operator<=>(const ProcessId&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Reading {
  ProcessId id;
  ringside_process process;
  ringside_map_header header;
  bool running;
  // It was there before the watch began, and its map had wrapped.
  bool joined_late;
  std::vector<ringside_total> totals;
  ringside_losses losses;
  ringside_recorder recorder;
  MapReader::State state;
  MapReader::Batch batch;  // what is new, less any sample that cannot be right
  std::vector<std::string> names;
};

class Watch {
 public:
  enum Skip {
    kCorrupt = BadMap::kCorrupt,
    kShrunk = BadMap::kShrunk,
    kNewer = BadMap::kNewer,
    kUnreadable,
    kOverLimit,
    kSkips
  };
  using OnSkip = std::function<void(const std::string& message)>;

  Watch(Settings settings, std::size_t maps_per_user, OnSkip on_skip);

  // Visits each running process, and each other one once.
  void poll(const std::function<void(const Reading&)>& visit);

  std::size_t maps() const;
  // A map counts once, however long it stays.
  const std::array<std::uint64_t, kSkips>& skipped() const { return skipped_; }

 private:
  struct Entry {
    std::optional<MapReader> reader;
    ProcessId id{};
    bool listed = false, complained = false;
    Nanos next_try = 0;
  };
  // A process has two maps once the agent has given it one.
  struct Progress {
    std::uint64_t next_sample = 0;
    Nanos heartbeat = 0;
    bool seen = false, ended = false;
    MapReader::State state;
  };

  void find_maps();
  void open(const std::string& path, Entry& entry, std::optional<uid_t> user);
  void skip(const std::string& path, Entry& entry, Skip cause, const std::string& why);
  void skip(const std::string& path, Entry& entry, const std::runtime_error& error);
  std::optional<Reading> read(Entry& entry, const ringside_map_header& header, Progress& progress) const;

  Settings settings_;
  std::size_t maps_per_user_;
  OnSkip on_skip_;
  std::map<std::string, Entry> entries_;
  std::map<uid_t, std::size_t> open_by_user_;
  std::map<ProcessId, Progress> progress_;
  std::array<std::uint64_t, kSkips> skipped_{};
  bool has_polled_ = false;
};

}  // namespace ringside::cli
