// A cluster's one secret, and what is derived from it. docs/access.md has the derivation.
//
// The token gives the key of a certificate authority. Each server makes a key of its own, and has that
// authority sign it. An asker trusts that authority alone, so it sends the token only to a server that has
// it.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace ringside::cli {

// The name in every server's certificate, as it is the authority and not the name that vouches for a server.
constexpr const char* kServerName = "ringside";

// Every method throws std::runtime_error.
class Token {
 public:
  explicit Token(const std::string& path);
  // For one that has been read, as a pipe gives it only once.
  Token(std::string text, const std::string& path);

  const std::string& text() const { return text_; }
  // It opens /metrics and nothing else, and tells nothing of the token.
  std::string for_metrics() const;

  // It opens that user's jobs alone, for a week.
  std::string password_for(uid_t user) const;
  // None if it is not this token's, or has expired.
  std::optional<uid_t> user_of_password(std::string_view password) const;

  // As PEM. Given a host, the authority can vouch for no other, which makes it fit for a browser.
  std::string authority_certificate(const std::string& only_for_host = "") const;
  // A new key and its certificate, as PEM. `host` is the name by which browsers reach the server.
  std::string server_certificate_and_key(const std::string& host) const;

 private:
  using Secret = std::array<unsigned char, 32>;
  Secret derive(std::string_view purpose) const;
  std::string derive_digits(std::string_view purpose) const;

  std::string text_;
  Secret stretched_{};
};

// One line of ASCII. Throws std::runtime_error.
std::string read_secret(const std::string& path);
bool is_password(std::string_view secret);
// It takes as long wherever they differ.
bool is_same_secret(std::string_view given, std::string_view secret);

}  // namespace ringside::cli
