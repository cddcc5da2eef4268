// Gathers the lines of `ringside samples --json`. A file holds many processes, and a process spans files.
#pragma once

#include <mutex>

#include "analysis/read/capture.h"
#include "analysis/read/json_file.h"
#include "common/model/sample.h"

namespace ringside::analysis {

class SampleSet {
 public:
  // From any thread. False if it is not a sample.
  bool add(Object line, const std::string& path);
  // One for each process.
  std::vector<Capture> captures() &&;

 private:
  struct Sampled {
    Capture capture;
    std::vector<StoredEvent> samples;
  };

  std::mutex mutex_;
  std::map<std::pair<ProcessKey, std::string>, Sampled> processes_;  // with the name of the job
};

}  // namespace ringside::analysis
