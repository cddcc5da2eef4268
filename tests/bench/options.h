#pragma once

#include <string>

struct Options {
  std::string plugin;
  int threads = 1, channels = 4, steps = 8, shapes = 1, peers = 0;
  long collectives = 20000, gap_us = 0, ahead = 0;
  double idle_seconds = 0;
  bool trace = false, split = false, latency = false, pxn = false, dump = false;
};

// Exits for --help, and with status 2 for wrong usage.
Options parse_options(int argc, char** argv);
