// The "ringside" object of a trace, as JSON text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/base/event_set.h"
#include "common/model/event.h"
#include "common/model/reading.h"

namespace ringside {

// Known when a capture begins.
struct CaptureInfo {
  const char* type = "trace";  // or "dump"
  ringside_process process{};
  Nanos unix_offset = 0;
  Nanos started = 0;
  Nanos earliest = 0;  // no event is expected before this

  // A whole second, which a double holds exactly.
  Nanos base_unix_time() const { return (earliest + unix_offset) / kSecond * kSecond - kSecond; }
};

// Known when it ends.
struct CaptureSummary {
  std::string reason;
  Nanos stopped = 0;
  EventSet events = 0;
  std::uint64_t capture_losses = 0;  // events that never reached the collector
  std::uint64_t output_losses = 0;   // events that the file could not take
  std::vector<Communicator> communicators;
  std::vector<std::string> notes;
  std::string environment;
  std::vector<Reading> readings;
};

std::string opening_metadata(const CaptureInfo& info);
std::string communicator_metadata(const Communicator& comm);
std::string final_metadata(const CaptureInfo& info, const CaptureSummary& summary);

}  // namespace ringside
