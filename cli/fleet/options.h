#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

struct ServerOptions {
  std::string listen, token_file, tls_certificate;
};

// Where a job's hosts are found, and how they are asked.
struct FleetOptions {
  std::vector<std::string> hosts;
  std::string prometheus, token_file, tls_ca, exec, history_dir;
  bool tls = false;
  Nanos timeout = 10 * kSecond;
};

}  // namespace ringside::cli
