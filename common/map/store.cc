#include "common/map/store.h"

#include <filesystem>

#include "common/base/text.h"
#include "common/map/bpf.h"

namespace ringside {

void initialise_map(const StoredMap& stored, const ringside_process& process, std::uint32_t weight) {
  const Capacity capacity = stored.capacity;
  stored.layout().header = {
      RINGSIDE_MAP_MAGIC, RINGSIDE_MAP_VERSION, capacity.samples, 0, unix_now(), weight, 0};
  stored.layout().process = process;
  stored.summaries().capacity = capacity.summaries;
}

// A bpffs allows no dots. The time tells apart equal pids from different containers.
std::string map_name(int pid, const ringside_process& process) {
  return std::string(kMapPrefix) + std::to_string(pid) + "-" + std::to_string(process.start_unix_ns);
}

StoredMap map_for_writing(const Descriptor& file, Capacity capacity, bool is_bpf) {
  Mapping memory = map_shared(file, map_bytes(capacity), PROT_READ | PROT_WRITE);
  madvise(memory.get(), map_bytes(capacity), MADV_DONTFORK);
  return {std::move(memory), capacity, is_bpf};
}

Descriptor create_pinned_map(const std::string& path, const ringside_process& process, std::uint32_t weight) {
  Descriptor fd = bpf::create_map();
  initialise_map(map_for_writing(fd, kFullCapacity, /*is_bpf=*/true), process, weight);
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  bpf::pin(fd, path);
  return fd;
}

std::vector<DeadMap> find_dead_maps(const Folder& folder) {
  std::vector<DeadMap> dead;
  for (const std::string& name : folder.list(kMapPrefix)) {
    try {
      const MapReader map(folder, name);
      if (!is_alive(map.liveness())) dead.push_back({map.header().heartbeat_unix_ns, name});
    } catch (const std::runtime_error&) {
      continue;  // another user's, a newer release's or not a map at all: not ours to remove
    }
  }
  std::sort(dead.begin(), dead.end(), std::greater());
  return dead;
}

void remove_dead_maps(const MapPlace& place, std::size_t keep, Nanos age) try {
  const std::optional<Folder> folder = place.open();
  if (!folder) return;
  const std::vector<DeadMap> dead = find_dead_maps(*folder);
  for (std::size_t i = 0; i < dead.size(); ++i)
    if (i >= keep || dead[i].last_heard < unix_now() - age) folder->remove(dead[i].name);
} catch (const std::runtime_error&) {
  // A folder that we may not list, or do not trust, holds no map of ours.
}

void remove_old_maps(const Settings& settings) {
  remove_dead_maps({settings.bpf_dir}, kDeadMapsKept, kDeadMapAge);
  remove_dead_maps(own_run_place(settings), kDeadMapsKept, kDeadMapAge);
}

}  // namespace ringside
