// The built plugin, loaded from a copy so that each test starts as a new process would.
#pragma once

#include <ringside/ringside.h>

#include "tests/catch/scratch.h"
#include "tests/catch/trace_reader.h"
#include "tests/driver/comm.h"

class Job {
 public:
  explicit Job(int version = 7, const Environment& settings = {});

  // These throw unless the call returns 0.
  void start(const char* events = nullptr) const;
  Trace stop(std::uint64_t timeout_ms = 0) const;
  Trace dump() const;
  ringside_counters counters() const;

  // Lets the collector catch up, for loops that would otherwise outrun it.
  void pace(int iteration, int every = 1000) const {
    if (iteration % every == 0) counters();
  }
  // The warnings so far that contain `part`.
  std::vector<std::string> warnings(const std::string& part);

  Scratch scratch;
  const std::string library;
  driver::LoadedPlugin plugin;

 private:
  std::vector<std::string> warnings_;
};

inline const Environment kGpuTiming{{"RINGSIDE_GPU_TIMING", "on"}};
inline const Environment kNoGpuTiming{{"RINGSIDE_GPU_TIMING", "off"}};
inline const Environment kSampleAll{{"RINGSIDE_SAMPLE_WEIGHT", "1"}};
