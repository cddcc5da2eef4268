// Copies what can be read of a damaged history into an empty one.
#pragma once

#include "cli/fleet/database.h"

namespace ringside::cli {

// Throws DatabaseError if `target` cannot be written.
void salvage(const std::string& damaged_path, Database& target);

}  // namespace ringside::cli
