// Writes a process's sample maps, all alike, by the protocol in sample_map.h. With none it does nothing.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/map/store.h"

namespace ringside {

class MapWriter {
 public:
  MapWriter() = default;
  explicit MapWriter(StoredMap stored) { add(std::move(stored)); }

  // A later map starts with the samples and summaries of the first, and replaces a file of its name.
  void add(StoredMap stored);
  explicit operator bool() const { return !maps_.empty(); }
  bool has_bpf_map() const;
  // Empty if no map is a file.
  std::string file() const;

  // Of the largest map.
  std::uint32_t summary_capacity() const { return summary_capacity_; }

  void append(ringside_sample sample);
  void append(const ringside_summary& summary);
  void write_environment(std::string_view text);
  // Also beats the heart.
  void write_counters(std::span<const ringside_total> totals, const ringside_losses& losses,
                      const ringside_recorder& recorder, std::uint32_t weight);
  // Takes as many of each as fit.
  void write_state(std::span<const ringside_communicator> communicators,
                   std::span<const ringside_sample> open, std::size_t open_count);
  // The maps have those before `first_changed` already. `unix_offset` is added to their times.
  void write_digests(std::span<const ringside_digest> digests, std::size_t first_changed, Nanos unix_offset);
  void write_ending(const ringside_own_ending& ending);
  void mark_exited();

 private:
  void write_names_of(const ringside_sample& sample);
  void write_name(std::uint8_t id);

  std::vector<StoredMap> maps_;
  std::string environment_;
  ringside_own_ending ending_{};
  std::uint64_t written_ = 0, summarized_ = 0, state_sequence_ = 0, digests_sequence_ = 0;
  std::optional<Nanos> offset_of_digests_;  // with which all the maps have them
  std::uint32_t summary_capacity_ = 0;
  std::array<bool, RINGSIDE_MAP_NAMES> named_{};
};

}  // namespace ringside
