// Chooses the place for this process's own map.
#pragma once

#include "common/map/store.h"

namespace ringside {

// Says through the log where the map went, or why there is none.
StoredMap create_map(const Settings& settings, const ringside_process& process);
// Throws std::runtime_error.
StoredMap create_map_file(const Settings& settings, const ringside_process& process);

}  // namespace ringside
