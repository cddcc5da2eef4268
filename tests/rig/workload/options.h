// The workload's command line.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "slow_link.h"

struct PluginCall {
  std::string symbol;
  long iteration;
};

struct Options {
  std::string op = "allreduce";
  size_t bytes = 1 << 20;
  long iterations = 20;
  long inFlight = 1;
  long comms = 1;
  long recreate = 0;
  long gapMicroseconds = 0;
  long computeMicroseconds = 0;
  long slowRank = -1, slowMicroseconds = 0;
  bool slowGpu = false;
  SlowLink slowLink;
  long faultFrom = 0;
  bool measureFault = false;
  double faultShare = 1;
  unsigned seed = 0;
  long mismatchRank = -1;
  std::string mismatch = "size";
  long hangRank = -1, hangAt = 1;
  bool destroy = true, abort = false, check = true;
  std::vector<PluginCall> calls;

  long totalIterations() const { return iterations * (recreate + 1); }
};

// Exits for --help, and with status 2 for a command line that makes no sense.
Options parseOptions(int argc, char** argv, int ranks);
