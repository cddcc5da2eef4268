// Where a process's sample map lives: pinned in a bpffs, or else in a file.
#pragma once

#include "common/map/places.h"
#include "common/map/reader.h"

namespace ringside {

struct StoredMap {
  Mapping memory;  // with its header and process filled in; null if there is no place for a map
  Capacity capacity{};
  bool is_bpf = false;
  std::string file{};  // its path, if it is one

  ringside_map& layout() const { return *static_cast<ringside_map*>(memory.get()); }
  ringside_summaries& summaries() const {
    return part_at<ringside_summaries>(summaries_offset(capacity.samples));
  }
  ringside_environment& environment() const {
    return part_at<ringside_environment>(environment_offset(capacity.samples, capacity.summaries));
  }
  ringside_digests& digests() const { return part_at<ringside_digests>(digests_offset(capacity)); }
  ringside_ending& ending() const { return part_at<ringside_ending>(ending_offset(capacity)); }

  template <typename Part>
  Part& part_at(std::size_t offset) const {
    return *reinterpret_cast<Part*>(static_cast<std::byte*>(memory.get()) + offset);
  }
};

void initialise_map(const StoredMap& stored, const ringside_process& process, std::uint32_t weight);

// These throw std::runtime_error.
StoredMap map_for_writing(const Descriptor& file, Capacity capacity, bool is_bpf);
// A new BPF map, pinned at `path`.
Descriptor create_pinned_map(const std::string& path, const ringside_process& process, std::uint32_t weight);

std::string map_name(int pid, const ringside_process& process);

// NCCL needs /dev/shm itself, and a container often has only 64 MiB of it.
constexpr std::uintmax_t kRoomyBytes = 1 << 30, kScarceBytes = 16 << 20;
constexpr std::size_t kDeadMapsKept = 32;
constexpr Nanos kDeadMapAge = 24 * 3600 * kSecond;

struct DeadMap {
  Nanos last_heard;
  std::string name;
  auto operator<=>(const DeadMap&) const = default;  // NOLINT(modernize-use-nullptr)
};
// Newest first. Throws std::runtime_error if the folder cannot be listed.
std::vector<DeadMap> find_dead_maps(const Folder& folder);

// Removes the maps of dead processes, except the newest `keep` that died less than `age` ago.
void remove_dead_maps(const MapPlace& place, std::size_t keep, Nanos age);
// The same for both folders, with the limits in docs/samples.md.
void remove_old_maps(const Settings& settings);

}  // namespace ringside
