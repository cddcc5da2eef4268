#pragma once

#include <string>

#include "common/base/clock.h"

namespace ringside::cli {

struct AgentOptions {
  std::string listen, textfile, node;
  Nanos textfile_interval = 15 * kSecond, expire = 300 * kSecond;
  std::size_t max_series = 64000, maps_per_user = 128;
  std::size_t max_maps = 0;  // for all users; 0 for the default
  std::string samples_dir;
  std::uint64_t samples_file_bytes = 100 << 20;
  std::size_t samples_files = 20;
};

}  // namespace ringside::cli
