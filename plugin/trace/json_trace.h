// Makes a trace's JSON from its packed file, once it has ended, within its size and the room on the disk.
#pragma once

#include <functional>

#include "common/base/atomic_file.h"
#include "common/trace/metadata.h"
#include "plugin/trace/disk_room.h"

namespace ringside {

struct OutputRequest {
  const Settings& settings;
  std::string path;  // a file or a folder
  std::uint64_t max_bytes = 0;
  CaptureInfo info;

  // Of JSON. The rest is for the operations that are still open then, and for the final metadata.
  std::uint64_t bytes_before_wind_down() const;
};

// Returns its path, or throws what AtomicFile throws and leaves nothing. `on_progress` is told how many
// events have found no room so far.
std::string write_json_trace(const AtomicFile& packed, const OutputRequest& request, TraceRoom& room,
                             CaptureSummary summary, const std::function<void(std::uint64_t)>& on_progress);

}  // namespace ringside
