// Gathers the lines of `ringside samples --json`. A file holds many processes, and a process spans many
// files.
#pragma once

#include <mutex>

#include "cli/read/capture.h"
#include "cli/read/json_file.h"

namespace ringside::cli {

class SampleSet {
 public:
  // From any thread. False if it is not a sample.
  bool add(Object object, const std::string& path);
  // One for each process.
  std::vector<Capture> captures() &&;

 private:
  struct Sampled {
    Capture capture;
    std::vector<ringside_sample> samples;  // their names are ids of this process
  };

  std::mutex mutex_;
  std::map<std::tuple<double, std::string, std::int64_t, std::string>, Sampled> processes_;
};

}  // namespace ringside::cli
