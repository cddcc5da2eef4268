// Serves metrics and pages to those who may see them. docs/access.md has the rules.
#pragma once

#include <prometheus/collectable.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "cli/fleet/listener.h"
#include "cli/fleet/options.h"
#include "cli/fleet/token.h"

struct MHD_Daemon;
struct MHD_Connection;

namespace ringside::cli {

struct Request {
  MHD_Connection* connection;
  std::string method, path;
  std::optional<uid_t> owner{};  // an asker who lacks the token, and may see only that user's jobs

  std::optional<std::string> parameter(const char* name) const;
};

struct Response {
  int status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  bool is_gzipped = false;
};

class Server {
 public:
  // It is called on the server's threads, for one who has the token or is an `owner`. If it throws Busy, the
  // asker is told to come back. Anything else that it throws is the asker's fault.
  using Handler = std::function<Response(const Request&)>;

  // Says where it listens. Throws std::runtime_error.
  Server(const ServerOptions& options, std::shared_ptr<const prometheus::Collectable> metrics,
         Handler handler);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { listener_.stop(); }

  // Such as "https://0.0.0.0:9743".
  const std::string& url() const { return url_; }
  // Whether any machine can read its metrics.
  bool is_public() const { return !token_ && !listener_.is_on_loopback(); }

 private:
  using Daemon = std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)>;

  Daemon start_daemon(bool is_tls);
  Response respond(const Request& request);
  Response respond_to_owner(const Token& token, Request request, const std::string& given);
  Response scrape(const Request& request);

  std::shared_ptr<const prometheus::Collectable> metrics_;
  Handler handler_;
  std::optional<Token> token_;
  std::string metrics_token_, certificate_, url_, munge_socket_;
  std::mutex scraping_;
  Listener listener_;
  Daemon plain_{nullptr, nullptr}, tls_{nullptr, nullptr};
};

}  // namespace ringside::cli
