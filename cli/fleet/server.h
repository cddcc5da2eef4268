// Serves /metrics to anyone, and all else only to the token.
#pragma once

#include <prometheus/collectable.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "cli/fleet/options.h"

struct MHD_Daemon;
struct MHD_Connection;

namespace ringside::cli {

struct Request {
  MHD_Connection* connection;
  std::string method, path;

  std::optional<std::string> parameter(const char* name) const;
};

struct Response {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  bool is_gzipped = false;

  static Response too_busy() { return {429, "it has been asked too much; try again in a moment\n"}; }
};

class Server {
 public:
  // It is called on the server's threads. What it throws is the asker's fault.
  using Handler = std::function<Response(const Request&)>;

  // Says where it listens. Throws std::runtime_error.
  Server(const ServerOptions& options, std::shared_ptr<const prometheus::Collectable> metrics,
         Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // Such as "http://127.0.0.1:9743".
  const std::string& url() const { return url_; }

 private:
  Response respond(const Request& request) const;

  std::shared_ptr<const prometheus::Collectable> metrics_;
  Handler handler_;
  std::string token_, certificate_, url_;
  mutable std::mutex scraping_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace ringside::cli
