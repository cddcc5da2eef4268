#include "cli/fleet/client.h"

#include <curl/curl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <memory>

#include "cli/fleet/turns.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

using Curl = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;

Curl new_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  Curl curl(started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  if (!curl) throw std::runtime_error("libcurl cannot start");
  return curl;
}

// The portable build's libcurl does not know where this distribution keeps them.
const char* hosts_authorities() {
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"})
    if (access(path, R_OK) == 0) return path;
  return nullptr;
}

struct Body {
  std::size_t most_bytes;
  std::string bytes{};
};

std::size_t add_to_body(char* data, std::size_t /*one*/, std::size_t size, void* target) try {
  Body& body = *static_cast<Body*>(target);
  if (body.bytes.size() + size > body.most_bytes) return 0;
  body.bytes.append(data, size);
  return size;
} catch (const std::bad_alloc&) {
  return 0;
}

}  // namespace

std::string fetch(const HttpRequest& request) {
  const Curl curl = new_curl();
  Body body{request.most_bytes};
  const auto set = [&](CURLoption option, auto value) { return curl_easy_setopt(curl.get(), option, value); };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT_MS, request.timeout / kMillisecond);
  set(CURLOPT_CONNECTTIMEOUT_MS, request.timeout / kMillisecond / 2);
  set(CURLOPT_WRITEFUNCTION, add_to_body);
  set(CURLOPT_WRITEDATA, &body);
  set(CURLOPT_PROXY, "");  // these are all inside the cluster
  if (request.posts) set(CURLOPT_POSTFIELDS, request.form.c_str());
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers)
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  set(CURLOPT_HTTPHEADER, headers.get());
  const bool trusts_token = !request.token_authority.empty();
  if (trusts_token) {
    curl_blob authority{const_cast<char*>(request.token_authority.data()), request.token_authority.size(),
                        CURL_BLOB_COPY};
    // Were one of these to fail, the host's authorities could vouch for a server of any name.
    if (set(CURLOPT_CAINFO_BLOB, &authority) != CURLE_OK || set(CURLOPT_CAINFO, nullptr) != CURLE_OK ||
        set(CURLOPT_CAPATH, nullptr) != CURLE_OK)
      throw std::runtime_error("this libcurl cannot check a server against the token");
    set(CURLOPT_SSL_VERIFYHOST, 0L);
  } else if (const char* authorities =
                 request.tls_ca.empty() ? hosts_authorities() : request.tls_ca.c_str()) {
    set(CURLOPT_CAINFO, authorities);
  }
  if (!request.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  const CURLcode result = curl_easy_perform(curl.get());
  if (result == CURLE_OPERATION_TIMEDOUT)
    throw Unreachable("no answer in time; --timeout is " + duration_text(request.timeout));
  if (result == CURLE_COULDNT_CONNECT)
    throw Unreachable("cannot connect: it is down, or nothing listens on that port");
  if (result == CURLE_WRITE_ERROR) throw std::runtime_error("its answer is too large");
  // libcurl reports another token's signature as it does a server with no TLS.
  if (trusts_token && (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CONNECT_ERROR))
    throw std::runtime_error(
        "it cannot prove that it has this token: it has another token or none, is of an earlier release, or "
        "has --tls-certificate, which needs --tls");
  if (result != CURLE_OK) throw std::runtime_error(curl_easy_strerror(result));
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status == 429) throw Busy();
  if (status != 200)
    throw std::runtime_error(fmt::format("HTTP {}: {}", status, trimmed(body.bytes).substr(0, 200)));
  return std::move(body.bytes);
}

std::string host_in_url(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  char* found = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_DEFAULT_SCHEME) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &found, 0) != CURLUE_OK)
    throw std::runtime_error("'" + url + "' is not a URL, such as https://head:9744");
  std::string host = std::unique_ptr<char, decltype(&curl_free)>(found, curl_free).get();
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  return host;
}

std::string url_encoded(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> encoded(
      curl_easy_escape(new_curl().get(), text.c_str(), static_cast<int>(text.size())), curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

}  // namespace ringside::cli
