// Reads a sample map, pinned or in a file, that its process may be writing. It trusts nothing in it.
#pragma once

#include <ringside/sample_map.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "common/base/folder.h"
#include "common/map/layout.h"
#include "common/map/mapping.h"
#include "common/model/name_table.h"

namespace ringside {

constexpr std::string_view kMapPrefix = "samples-";

inline std::uint64_t dropped_events(const ringside_losses& losses) {
  return losses.ring_full + losses.no_slot + losses.no_parent;
}

// A process is silent if it exists, but does not write its map: its cgroup is frozen, or the map is a copy.
enum class Liveness { kRunning, kFrozen, kSilent, kExited, kDead };
constexpr bool is_alive(Liveness liveness) { return liveness < Liveness::kExited; }
std::string_view text_of(Liveness liveness);

struct BadMap : std::runtime_error {
  enum Cause { kCorrupt, kShrunk, kNewer } cause;
  BadMap(Cause why, const std::string& message) : std::runtime_error(message), cause(why) {}
};

// Every method throws BadMap, or another std::runtime_error if the map cannot be opened.
class MapReader {
 public:
  // One that the user has named, which may be a link.
  explicit MapReader(const std::string& path);
  MapReader(const Folder& folder, const std::string& name);

  bool is_bpf() const { return mapping_ != nullptr; }
  bool is_deleted_file() const { return file_.valid() && status_of(file_).st_nlink == 0; }
  // Of the file or the pin.
  uid_t owner() const { return owner_; }
  const ringside_process& process() const { return process_; }
  ringside_map_header header() const;
  // Makes the checks of opening again.
  ringside_map_header checked_header() const;
  Liveness liveness() const;

  std::vector<ringside_total> totals() const;
  ringside_losses losses() const;
  ringside_recorder recorder() const;
  NameTable names() const;
  std::string environment() const;
  // Unchecked. A map before version 3 has none.
  std::vector<ringside_digest> digests() const;
  // Zero in a map before version 4.
  ringside_ending ending() const;
  // For a process that has gone, unless that has been done. It is the one write that a reader makes.
  void write_observed_ending(const ringside_observed_ending& observed) const;

  struct State {
    std::vector<ringside_communicator> communicators;
    std::vector<ringside_sample> open;
    std::uint32_t communicator_count = 0, open_count = 0;
    bool torn = false;  // the process stopped in the middle of a write
  };
  static constexpr int kPatientAttempts = 20;
  State state(int attempts = kPatientAttempts) const;

  // All of it, as a file map would hold it.
  std::string contents() const;

  template <typename Record>
  struct Records {
    std::vector<Record> records;
    std::uint64_t overwritten = 0;
    std::uint64_t next = 0;  // the number of the one to come
  };
  bool has_summaries() const { return summary_capacity_ > 0; }
  Records<ringside_summary> summaries_from(std::uint64_t number) const;

  struct Batch {
    std::vector<ringside_sample> samples;
    std::uint64_t overwritten = 0;
  };
  // The samples written since the last call.
  Batch new_samples();
  // For a reader that takes over from that of another copy of the map.
  std::uint64_t next_sample() const { return next_sample_; }
  void skip_to(std::uint64_t sample) { next_sample_ = std::max(next_sample_, sample); }

 private:
  // The places of its count and of its first slot.
  struct Ring {
    std::size_t written, slots;
    std::uint32_t capacity;
  };

  explicit MapReader(Descriptor file);
  void find_summaries();
  // 0 if it has none.
  std::size_t place_of_ending() const;
  template <typename Record>
  Records<Record> read_ring(Ring ring, std::uint64_t next) const;
  void read(std::size_t offset, void* target, std::size_t bytes) const;
  template <typename T>
  std::vector<T> read_array(std::size_t offset, std::size_t count) const;
  template <typename T>
  T read_one(std::size_t offset) const;
  // Calls `read` until the sequence at that offset shows that no write came between. False if one always did.
  template <typename Read>
  bool read_between_writes(std::size_t offset, int attempts, Read read) const;

  Descriptor file_, pin_;
  Mapping mapping_;
  std::size_t bytes_ = 0;
  uid_t owner_ = 0;
  ringside_process process_{};
  std::uint32_t capacity_ = 0, summary_capacity_ = 0;
  std::uint64_t next_sample_ = 0;
};

}  // namespace ringside
