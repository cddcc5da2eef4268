#include "cli/fleet/token.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <span>
#include <vector>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLongestToken = 8192;
constexpr std::string_view kPasswordPrefix = "ringside-user.";
constexpr Nanos kPasswordLasts = 7 * 24 * 3600 * kSecond;
// Anyone who can connect sees a certificate, and can try guesses against it.
constexpr int kStretchingRounds = 100'000;
constexpr std::string_view kSalt = "ringside token 1";
constexpr const char* kAuthorityName = "Ringside token";

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Extensions = std::vector<std::pair<int, std::string>>;

void expect_success(bool has_succeeded) {
  if (has_succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  throw std::runtime_error(
      fmt::format("cannot make the token's keys: {}", reason ? reason : "OpenSSL failed"));
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Browsers take P-256, and not Ed25519. Given RFC 5915's form with no public key, OpenSSL computes that.
Key p256_key_of(std::span<const unsigned char, 32> secret) {
  std::vector<unsigned char> der{0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20};
  constexpr std::array<unsigned char, 12> kCurve{0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86,
                                                 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07};
  std::ranges::copy(secret, std::back_inserter(der));
  std::ranges::copy(kCurve, std::back_inserter(der));
  const unsigned char* start = der.data();
  Key key(d2i_PrivateKey(EVP_PKEY_EC, nullptr, &start, std::ssize(der)), EVP_PKEY_free);
  expect_success(key != nullptr);
  return key;
}

// It never expires, so that neither a wrong clock nor a forgotten date blinds a fleet.
Certificate certify(const char* subject, EVP_PKEY* key, const Extensions& extensions, EVP_PKEY* authority) {
  Certificate certificate(X509_new(), X509_free);
  const std::unique_ptr<BIGNUM, decltype(&BN_free)> serial(BN_new(), BN_free);
  X509* made = certificate.get();
  const auto set_name = [](X509_NAME* name, const char* text) {
    return X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC, bytes_of(text), -1, -1, 0);
  };
  expect_success(made && serial && X509_set_version(made, X509_VERSION_3) &&
                 BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                 BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(made)) &&
                 ASN1_TIME_set_string_X509(X509_getm_notBefore(made), "19700101000000Z") &&
                 ASN1_TIME_set_string_X509(X509_getm_notAfter(made), "99991231235959Z") &&
                 set_name(X509_get_subject_name(made), subject) &&
                 set_name(X509_get_issuer_name(made), kAuthorityName) && X509_set_pubkey(made, key));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, made, made, nullptr, nullptr, 0);
  expect_success(X509V3_set_issuer_pkey(&context, authority));
  Extensions all{{NID_subject_key_identifier, "hash"}};
  all.insert(all.end(), extensions.begin(), extensions.end());
  for (const auto& [type, value] : all) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_conf_nid(nullptr, &context, type, value.c_str()), X509_EXTENSION_free);
    expect_success(extension && X509_add_ext(made, extension.get(), -1));
  }
  expect_success(X509_sign(made, authority, EVP_sha256()) > 0);
  return certificate;
}

std::string pem_of(const Certificate& certificate, EVP_PKEY* key = nullptr) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new(BIO_s_mem()), BIO_free);
  expect_success(text && PEM_write_bio_X509(text.get(), certificate.get()) &&
                 (!key || PEM_write_bio_PrivateKey(text.get(), key, nullptr, nullptr, 0, nullptr, nullptr)));
  char* start = nullptr;
  const long size = BIO_get_mem_data(text.get(), &start);
  return {start, static_cast<std::size_t>(size)};
}

bool is_ip_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool is_dns_name(const std::string& host) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) || letter == '-' || letter == '.';
  };
  return !host.empty() && std::ranges::all_of(host, is_plain) && !is_ip_address(host);
}

}  // namespace

std::string read_secret(const std::string& path) {
  const Descriptor file = Descriptor::open(path, O_RDONLY);
  std::string text(2 * kLongestToken, '\0');
  const ssize_t bytes = file.valid() ? read(file.get(), text.data(), text.size()) : -1;
  if (bytes < 0) throw_error(errno, "cannot read the token in " + path);
  text.resize(bytes);
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string_view token =
      trimmed(std::string_view(text).substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (token.empty() || token.size() > kLongestToken ||
      !std::ranges::all_of(token, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    throw std::runtime_error(fmt::format(
        "{} must hold the token alone: one line of ASCII, of up to {} characters", path, kLongestToken));
  return std::string(token);
}

bool is_password(std::string_view secret) { return secret.starts_with(kPasswordPrefix); }

Token::Token(const std::string& path) : Token(read_secret(path), path) {}

Token::Token(std::string text, const std::string& path) : text_(std::move(text)) {
  if (is_password(text_)) throw std::runtime_error(path + " holds one user's password, and not the token");
  expect_success(PKCS5_PBKDF2_HMAC(text_.data(), std::ssize(text_), bytes_of(kSalt), kSalt.size(),
                                   kStretchingRounds, EVP_sha256(), stretched_.size(), stretched_.data()));
}

Token::Secret Token::derive(std::string_view purpose) const {
  Secret secret{};
  expect_success(HMAC(EVP_sha256(), stretched_.data(), stretched_.size(), bytes_of(purpose), purpose.size(),
                      secret.data(), nullptr) != nullptr);
  return secret;
}

std::string Token::derive_digits(std::string_view purpose) const {
  return fmt::format("{:02x}", fmt::join(derive(purpose), ""));
}

std::string Token::for_metrics() const { return derive_digits("metrics"); }

std::string Token::password_for(uid_t user) const {
  const std::string claim =
      fmt::format("{}{}.{}.", kPasswordPrefix, user, (unix_now() + kPasswordLasts) / kSecond);
  return claim + derive_digits(claim);
}

std::optional<uid_t> Token::user_of_password(std::string_view password) const {
  std::string_view claim = password.substr(0, password.rfind('.') + 1);
  if (!is_password(claim) || !is_same_secret(password.substr(claim.size()), derive_digits(claim)))
    return std::nullopt;
  claim.remove_prefix(kPasswordPrefix.size());
  const std::optional<std::uint64_t> user = leading_number(take_until(".", claim));
  if (!user || leading_number(claim) <= static_cast<std::uint64_t>(unix_now() / kSecond)) return std::nullopt;
  return static_cast<uid_t>(*user);
}

std::string Token::authority_certificate(const std::string& only_for_host) const {
  Extensions extensions{{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign"}};
  if (!only_for_host.empty()) {
    if (!is_dns_name(only_for_host))
      throw std::runtime_error("'" + only_for_host + "' is not a host's name, such as head.example.org");
    extensions.emplace_back(NID_name_constraints, fmt::format("critical,permitted;DNS:{},permitted;DNS:{},"
                                                              "excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::",
                                                              kServerName, only_for_host));
  }
  const Key authority = p256_key_of(derive("authority"));
  return pem_of(certify(kAuthorityName, authority.get(), extensions, authority.get()));
}

std::string Token::server_certificate_and_key(const std::string& host) const {
  std::string names = fmt::format("DNS:{}", kServerName);
  if (is_dns_name(host)) names += ",DNS:" + host;
  if (is_ip_address(host)) names += ",IP:" + host;
  const Key key(EVP_EC_gen("P-256"), EVP_PKEY_free), authority = p256_key_of(derive("authority"));
  expect_success(key != nullptr);
  const Extensions extensions{{NID_authority_key_identifier, "keyid"},
                              {NID_subject_alt_name, names},
                              {NID_ext_key_usage, "serverAuth"}};
  return pem_of(certify(kServerName, key.get(), extensions, authority.get()), key.get());
}

bool is_same_secret(std::string_view given, std::string_view secret) {
  return !secret.empty() && given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

}  // namespace ringside::cli
