// One file into a Capture. Both throw std::runtime_error for a file that they cannot use.
#pragma once

#include "cli/read/capture.h"
#include "cli/read/json_file.h"

namespace ringside::cli {

// Ringside's or PyTorch's. Throws NotATrace for anything else. Adds to `problems` what it passed over.
Capture read_trace(JsonFile& file, std::vector<std::string>& problems);
Capture read_map(const std::string& path);

}  // namespace ringside::cli
