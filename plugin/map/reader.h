// Reads a sample map, pinned or in a file, that its process may be writing. It trusts nothing in it.
#pragma once

#include <ringside/sample_map.h>

#include <string>
#include <vector>

#include "map/mapping.h"

namespace ringside {

constexpr std::string_view kMapPrefix = "samples-";

// The maps in `folder`, by name; none if it is missing. Throws if it cannot be listed.
std::vector<std::string> list_maps(const std::string& folder);

inline std::uint64_t dropped_events(const ringside_losses& losses) {
  return losses.ring_full + losses.no_slot + losses.no_parent;
}

enum class Liveness { kRunning, kExited, kDead };

// Every method throws std::runtime_error for a map that is damaged, cut short or from a newer release.
class MapReader {
 public:
  explicit MapReader(const std::string& path);

  bool is_bpf() const { return mapping_ != nullptr; }
  const ringside_process& process() const { return process_; }
  ringside_map_header header() const;
  Liveness liveness() const;

  std::vector<ringside_total> totals() const;
  ringside_losses losses() const;
  // Has an entry for every value of a byte.
  std::vector<std::string> names() const;

  struct State {
    std::vector<ringside_communicator> communicators;
    std::vector<ringside_sample> open;
    std::uint32_t communicator_count = 0, open_count = 0;
    bool torn = false;  // the process stopped in the middle of a write
  };
  State state() const;

  // All of it, as a file map would hold it.
  std::string contents() const;

  struct Batch {
    std::vector<ringside_sample> samples;
    std::uint64_t overwritten = 0;
  };
  // The samples written since the last call.
  Batch new_samples();

 private:
  void read(std::size_t offset, void* target, std::size_t bytes) const;
  template <typename T>
  std::vector<T> read_array(std::size_t offset, std::size_t count) const;
  template <typename T>
  T read_one(std::size_t offset) const;

  Descriptor file_;
  Mapping mapping_;
  std::size_t bytes_ = 0;
  ringside_process process_{};
  std::uint32_t capacity_ = 0;
  std::uint64_t next_sample_ = 0;
};

}  // namespace ringside
