#include "cli/fleet/server.h"

#include <fmt/core.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <zlib.h>

#include <fstream>
#include <sstream>

#include "cli/fleet/munge.h"
#include "cli/fleet/question.h"
#include "cli/fleet/turns.h"
#include "cli/io/output.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

std::string gzipped(std::string text) {
  constexpr int kGzipWindow = MAX_WBITS + 16, kMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

// The listener keeps those with no credential well below this.
constexpr unsigned kMostConnections = 1024, kIdleSeconds = 5;

std::string_view header_of(const Request& request, const char* name) {
  const char* value = MHD_lookup_connection_value(request.connection, MHD_HEADER_KIND, name);
  return value ? value : "";
}

// As a bearer's, or as anyone's password.
std::string token_given_in(const Request& request) {
  char* password = nullptr;
  const std::unique_ptr<char, decltype(&MHD_free)> user(
      MHD_basic_auth_get_username_password(request.connection, &password), MHD_free),
      held(password, MHD_free);
  if (password) return password;
  const std::string_view header = header_of(request, "Authorization");
  return std::string(trimmed(header.substr(std::min(header.find(' '), header.size()))));
}

MHD_Result send_response(MHD_Connection* connection, Response response) {
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> reply(
      MHD_create_response_from_buffer(response.body.size(), response.body.data(), MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!reply) return MHD_NO;
  MHD_add_response_header(reply.get(), "Content-Type", response.type.c_str());
  MHD_add_response_header(reply.get(), "X-Content-Type-Options", "nosniff");
  MHD_add_response_header(reply.get(), "Cache-Control", "no-store");
  if (response.is_gzipped) MHD_add_response_header(reply.get(), "Content-Encoding", "gzip");
  if (response.status == MHD_HTTP_UNAUTHORIZED)
    MHD_add_response_header(reply.get(), "WWW-Authenticate",
                            "Basic realm=\"Ringside: give what `ringside password` prints, or the token\"");
  // A browser then waits its turn too.
  if (response.status == MHD_HTTP_TOO_MANY_REQUESTS) MHD_add_response_header(reply.get(), "Refresh", "2");
  return MHD_queue_response(connection, response.status, reply.get());
}

std::string text_in_file(const std::string& path) {
  const std::ifstream file(path);
  if (!file) throw_error(errno, "cannot read " + path);
  return (std::ostringstream() << file.rdbuf()).str();
}

const MHD_ConnectionInfo* info_of(const Request& request, MHD_ConnectionInfoType type) {
  return MHD_get_connection_info(request.connection, type);
}

}  // namespace

std::optional<std::string> Request::parameter(const char* name) const {
  const char* value = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

Server::Server(const ServerOptions& options, std::shared_ptr<const prometheus::Collectable> metrics,
               Handler handler)
    : metrics_(std::move(metrics)),
      handler_(std::move(handler)),
      munge_socket_(options.munge_socket),
      listener_(options.listen) {
  if (!options.token_file.empty()) metrics_token_ = token_.emplace(options.token_file).for_metrics();
  if (!options.tls_certificate.empty()) {
    certificate_ = text_in_file(options.tls_certificate);
  } else if (token_) {
    certificate_ = token_->server_certificate_and_key(options.public_host);
  }
  plain_ = start_daemon(/*is_tls=*/false);
  if (!plain_) throw std::runtime_error("libmicrohttpd cannot start");
  if (token_ || !options.tls_certificate.empty()) {
    tls_ = start_daemon(/*is_tls=*/true);
    if (!tls_)
      throw std::runtime_error(options.tls_certificate.empty()
                                   ? "libmicrohttpd cannot serve TLS"
                                   : options.tls_certificate + " lacks the certificate or its key, as PEM");
  }
  const bool needs_tls = !options.tls_certificate.empty() || (token_ && !listener_.is_on_loopback());
  url_ = fmt::format("{}://{}:{}", needs_tls ? "https" : "http",
                     options.listen.substr(0, options.listen.rfind(':')), listener_.port());
  listener_.start([this](Descriptor socket, const sockaddr_storage& peer, bool is_tls) {
    MHD_Daemon* daemon = is_tls ? tls_.get() : plain_.get();
    if (!daemon) {
      shutdown(socket.get(), SHUT_RDWR);
      return;
    }
    MHD_add_connection(daemon, socket.release(), reinterpret_cast<const sockaddr*>(&peer),
                       peer.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  });
  print_line("serving " + url_ + "/metrics");
}

Server::Daemon Server::start_daemon(bool is_tls) {
  // No request has a body, so each is answered as soon as its head has come, and its connection closed.
  const MHD_AccessHandlerCallback serve = [](void* server, MHD_Connection* connection, const char* path,
                                             const char* method, const char* /*version*/,
                                             const char* /*body*/, std::size_t* /*bytes*/, void** /*state*/) {
    try {
      return send_response(connection, static_cast<Server*>(server)->respond({connection, method, path}));
    } catch (const Busy& busy) {
      return send_response(connection, {MHD_HTTP_TOO_MANY_REQUESTS, std::string(busy.what()) + "\n"});
    } catch (const std::exception& error) {
      return send_response(connection, {MHD_HTTP_BAD_REQUEST, printable(error.what()) + "\n"});
    }
  };
  const unsigned flags = MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ITC | MHD_USE_POLL_INTERNAL_THREAD |
                         MHD_USE_THREAD_PER_CONNECTION | (is_tls ? MHD_USE_TLS : 0);
  return {MHD_start_daemon(flags, 0, nullptr, nullptr, serve, this, MHD_OPTION_CONNECTION_LIMIT,
                           kMostConnections, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                           is_tls ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, certificate_.c_str(),
                           MHD_OPTION_HTTPS_MEM_CERT, certificate_.c_str(), MHD_OPTION_HTTPS_PRIORITIES,
                           "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1", MHD_OPTION_END),
          MHD_stop_daemon};
}

Response Server::scrape(const Request& request) {
  // Any local user may ask, so one at a time bounds the memory.
  const std::lock_guard lock(scraping_);
  std::string text = prometheus::TextSerializer().Serialize(metrics_->Collect());
  const bool takes_gzip = header_of(request, "Accept-Encoding").find("gzip") != std::string_view::npos;
  return {.body = takes_gzip ? gzipped(std::move(text)) : std::move(text), .is_gzipped = takes_gzip};
}

Response Server::respond_to_owner(const Token& token, Request request, const std::string& given) {
  const bool is_munge = given.starts_with(kMungePrefix);
  try {
    request.owner = is_munge ? user_of_munge_credential(given, munge_socket_) : token.user_of_password(given);
  } catch (const std::runtime_error& error) {
    return {MHD_HTTP_UNAUTHORIZED, fmt::format("it cannot tell who asks: {}\n", error.what())};
  }
  if (!request.owner)
    return {MHD_HTTP_UNAUTHORIZED,
            is_password(given)
                ? "that password has expired, or is of another token; run `ringside password`\n"
                : "it needs the token: give its --token-file, or use --exec\n"};
  // A password must not renew itself.
  if (request.path == kPasswordPath && is_munge)
    return {MHD_HTTP_OK, token.password_for(*request.owner) + "\n"};
  return handler_(request);
}

Response Server::respond(const Request& request) {
  if (request.path == "/healthy") return {MHD_HTTP_OK, "yes\n"};
  const bool is_local = is_loopback(*info_of(request, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
  const bool is_tls = info_of(request, MHD_CONNECTION_INFO_DAEMON)->daemon == tls_.get();
  // Not 401, at which a browser would send the token in the clear.
  if (tls_ && !is_tls && !is_local)
    return {MHD_HTTP_FORBIDDEN, "it answers other machines only over https\n"};

  const std::string given = token_given_in(request);
  const bool has_token = token_ && is_same_secret(given, token_->text());
  const bool may_scrape = has_token || is_same_secret(given, metrics_token_);
  if (may_scrape) listener_.trust(info_of(request, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  if (request.path == "/metrics") {
    if (may_scrape || is_local || !token_) return scrape(request);
    return {MHD_HTTP_UNAUTHORIZED, "it needs the metrics token, which `ringside credentials` writes\n"};
  }
  if (!token_)
    return {MHD_HTTP_FORBIDDEN, "it serves only /metrics, as it was started with no --token-file\n"};
  return has_token ? handler_(request) : respond_to_owner(*token_, request, given);
}

}  // namespace ringside::cli
