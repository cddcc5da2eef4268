// One file or map into a Capture. They throw std::runtime_error for one that they cannot use.
#pragma once

#include "analysis/read/capture.h"
#include "analysis/read/json_file.h"
#include "analysis/read/snapshot.h"

namespace ringside::analysis {

// Ringside's or PyTorch's. Throws NotATrace for anything else. Adds to `problems` what it passed over.
Capture read_trace(JsonFile& file, std::vector<std::string>& problems);
Capture read_map(const std::string& path, bool with_samples);
// Where the process stands and what it has open, and with that its summaries.
Capture capture_of(const Snapshot& snapshot);
void add_map_state(const MapReader::State& state, Capture& capture);

}  // namespace ringside::analysis
