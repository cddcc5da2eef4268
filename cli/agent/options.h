#pragma once

#include <string>

#include "cli/fleet/options.h"

namespace ringside::cli {

struct AgentOptions : ServerOptions {
  std::string textfile, node, history_dir, sysfs = "/sys";
  std::uint64_t history_bytes = 1 << 30;
  Nanos textfile_interval = 15 * kSecond, expire = 300 * kSecond;
  std::size_t max_series = 64000, maps_per_user = 128;
  std::size_t max_maps = 0;  // for all users; 0 for the default
  std::string samples_dir;
  std::uint64_t samples_file_bytes = 100 << 20;
  std::size_t samples_files = 20;
};

}  // namespace ringside::cli
