#include "cli/fleet/server.h"

#include <fmt/core.h>
#include <microhttpd.h>
#include <netdb.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <zlib.h>

#include <fstream>
#include <sstream>

#include "cli/fleet/access.h"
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

constexpr unsigned kMostConnections = 256, kMostFromOneAddress = 32, kIdleSeconds = 5;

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
                            "Basic realm=\"Ringside: the token is the password\"");
  return MHD_queue_response(connection, response.status, reply.get());
}

std::string text_in_file(const std::string& path) {
  const std::ifstream file(path);
  if (!file) throw_error(errno, "cannot read " + path);
  return (std::ostringstream() << file.rdbuf()).str();
}

// Null if there is no such address.
std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address_of(std::string host, const std::string& port) {
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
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
      token_(options.token_file.empty() ? "" : read_token(options.token_file)),
      certificate_(options.tls_certificate.empty() ? "" : text_in_file(options.tls_certificate)) {
  // No request has a body, so each is answered as soon as its head has come, and its connection closed.
  const MHD_AccessHandlerCallback serve = [](void* server, MHD_Connection* connection, const char* path,
                                             const char* method, const char* /*version*/,
                                             const char* /*body*/, std::size_t* /*bytes*/, void** /*state*/) {
    try {
      return send_response(connection,
                           static_cast<const Server*>(server)->respond({connection, method, path}));
    } catch (const std::exception& error) {
      return send_response(connection, {400, printable(error.what()) + "\n"});
    }
  };
  const bool has_tls = !options.tls_certificate.empty();
  const std::size_t colon = options.listen.rfind(':');
  const std::string host = options.listen.substr(0, colon), port = options.listen.substr(colon + 1);
  if (const auto address = address_of(host, port)) {
    const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION |
                           (has_tls ? MHD_USE_TLS : 0) |
                           (address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    daemon_ = MHD_start_daemon(flags, std::stoi(port), nullptr, nullptr, serve, this, MHD_OPTION_SOCK_ADDR,
                               address->ai_addr, MHD_OPTION_CONNECTION_LIMIT, kMostConnections,
                               MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMostFromOneAddress,
                               MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                               has_tls ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, certificate_.c_str(),
                               MHD_OPTION_HTTPS_MEM_CERT, certificate_.c_str(), MHD_OPTION_END);
  }
  if (!daemon_)
    throw std::runtime_error(fmt::format(
        "cannot listen on {}: the port is taken or needs root, or the address is not this host's{}",
        options.listen,
        has_tls ? ", or " + options.tls_certificate + " lacks the certificate or its key, as PEM" : ""));
  url_ = fmt::format("{}://{}:{}", has_tls ? "https" : "http", host,
                     MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port);
  print_line("serving " + url_ + "/metrics");
}

Server::~Server() { MHD_stop_daemon(daemon_); }

Response Server::respond(const Request& request) const {
  if (request.path == "/metrics") {
    // Anyone may ask, so one at a time bounds the memory.
    const std::lock_guard lock(scraping_);
    std::string text = prometheus::TextSerializer().Serialize(metrics_->Collect());
    const bool takes_gzip = header_of(request, "Accept-Encoding").find("gzip") != std::string_view::npos;
    return {.body = takes_gzip ? gzipped(std::move(text)) : std::move(text), .is_gzipped = takes_gzip};
  }
  if (token_.empty()) return {403, "it serves only /metrics, as it was started with no --token-file\n"};
  if (is_token(token_given_in(request), token_)) return handler_(request);
  return {401, "it needs the token: give its --token-file, or use --exec\n"};
}

}  // namespace ringside::cli
