// Where a process's sample map lives: pinned in a bpffs, or else in a file.
#pragma once

#include "base/settings.h"
#include "map/reader.h"

namespace ringside {

struct StoredMap {
  Mapping memory;  // with its header and process filled in; null if there is no place for a map
  std::uint32_t capacity = 0;
};

// Says through the log where the map went, or why there is none.
StoredMap create_map(const Settings& settings, const ringside_process& process);

// Removes the maps of dead processes, except the newest `keep` that died less than `age` ago.
void remove_dead_maps(const std::string& folder, std::size_t keep, Nanos age);
// The same for both folders, with the limits in docs/samples.md.
void remove_old_maps(const Settings& settings);

}  // namespace ringside
