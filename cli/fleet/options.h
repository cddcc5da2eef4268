#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

struct ServerOptions {
  std::string listen, token_file, tls_certificate;
  std::string public_host;  // by which browsers reach it
  std::string munge_socket;
};

struct PrometheusOptions {
  std::string url, token_file;
  std::vector<std::string> headers;
};

// Where a job's hosts are found, and how they are asked.
struct FleetOptions {
  std::vector<std::string> hosts;
  PrometheusOptions prometheus;
  std::string token_file, tls_ca, exec, history_dir, topology;
  // For one who lacks the token: what vouches for the agents, and who vouches for the asker.
  std::string authority = "/etc/ringside/authority.pem", munge_socket;
  bool tls = false;  // the agents have the site's certificates, and not the token's
  Nanos timeout = 10 * kSecond;
};

}  // namespace ringside::cli
