// Runs another program, which may hang or print without end.
#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

// What it printed. Throws std::runtime_error if it fails or passes a limit, with the last line of its errors.
std::string output_of(const std::vector<std::string>& words, Nanos timeout, std::size_t most_bytes);

// For a command that holds many files or connections.
void allow_most_open_files();

}  // namespace ringside::cli
