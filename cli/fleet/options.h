#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

struct ServerOptions {
  std::string listen, token_file, tls_certificate;
  std::string public_host;  // by which browsers reach it
};

// Where a job's hosts are found, and how they are asked.
struct FleetOptions {
  std::vector<std::string> hosts;
  std::string prometheus, token_file, tls_ca, exec, history_dir;
  bool tls = false;  // the agents have the site's certificates, and not the token's
  Nanos timeout = 10 * kSecond;
};

}  // namespace ringside::cli
