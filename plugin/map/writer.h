// Writes a sample map through its mapping, by the protocol in sample_map.h. Without a map it does nothing.
#pragma once

#include <span>

#include "map/store.h"

namespace ringside {

class MapWriter {
 public:
  MapWriter() = default;
  explicit MapWriter(StoredMap stored) : stored_(std::move(stored)) {}

  explicit operator bool() const { return stored_.memory != nullptr; }

  void append(ringside_sample sample);
  // Also beats the heart.
  void write_counters(std::span<const ringside_total> totals, const ringside_losses& losses);
  // Takes as many of each as fit.
  void write_state(std::span<const ringside_communicator> communicators,
                   std::span<const ringside_sample> open, std::size_t open_count);
  void mark_exited();

 private:
  ringside_map& map() const { return *static_cast<ringside_map*>(stored_.memory.get()); }
  void write_names_of(const ringside_sample& sample);
  void write_name(std::uint8_t id);

  StoredMap stored_;
  std::uint64_t written_ = 0, state_sequence_ = 0;
  std::array<bool, RINGSIDE_MAP_NAMES> named_{};
};

}  // namespace ringside
