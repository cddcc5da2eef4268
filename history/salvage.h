// Copies what can be read of a damaged history into an empty one.
#pragma once

#include "history/database.h"

namespace ringside::history {

// Throws DatabaseError if `target` cannot be written.
void salvage(const std::string& damaged_path, Database& target);

}  // namespace ringside::history
