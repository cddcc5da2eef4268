// HTTP requests, to a server that may be broken.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::cli {

// Nothing answered, so the host itself may be down.
struct Unreachable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct HttpRequest {
  std::string url;
  std::string token{}, tls_ca{};
  std::string token_authority{};  // as PEM; if it is given, nothing else vouches for the server
  Nanos timeout;
  std::size_t most_bytes;
  bool posts = false;
  std::string form{};  // that it posts
  std::vector<std::string> headers{};
};

// The body. Throws Unreachable, Busy, or another std::runtime_error for any answer but 200. For any thread.
std::string fetch(const HttpRequest& request);
// Without brackets. Throws std::runtime_error.
std::string host_in_url(const std::string& url);
std::string url_encoded(const std::string& text);

}  // namespace ringside::cli
