#include "cli/io/values.h"

#include <charconv>
#include <ctime>

#include "common/base/settings.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr Nanos kDay = 24 * 3600 * kSecond;

std::optional<Nanos> moment_in_format(const std::string& text, const char* format, bool has_date) {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  localtime_r(&now, &fields);
  fields.tm_sec = 0;
  const char* rest = strptime(text.c_str(), format, &fields);
  if (!rest) return std::nullopt;
  double fraction = 0;
  if (*rest == '.')
    rest = std::from_chars(rest, text.data() + text.size(), fraction, std::chars_format::fixed).ptr;
  const bool has_zone = *rest != '\0';
  if (has_zone && (!(rest = strptime(rest, " %z", &fields)) || *rest != '\0')) return std::nullopt;
  fields.tm_isdst = -1;
  const long offset = fields.tm_gmtoff;
  const std::time_t seconds = has_zone ? timegm(&fields) - offset : std::mktime(&fields);
  if (seconds <= 0 || seconds > kForever / kSecond) return std::nullopt;
  Nanos moment = seconds * kSecond + static_cast<Nanos>(fraction * kSecond);
  while (!has_date && std::abs(moment - now * kSecond) > kDay / 2)
    moment += moment > now * kSecond ? -kDay : kDay;
  return moment;
}

}  // namespace

std::optional<Nanos> parse_moment(std::string_view text) {
  std::string upper(trimmed(text));
  std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (upper.starts_with('@')) upper.erase(0, 1);
  // Fewer digits are more likely meant as a delay, which would line up nothing.
  constexpr std::size_t kUnixDigits = 10;
  if (std::min(upper.find_first_not_of("0123456789"), upper.size()) == kUnixDigits)
    return moment_in_format(upper, "%s", true);
  for (const char* format : {"%Y-%m-%dT%T", "%Y-%m-%d %T", "%Y-%m-%dT%R", "%Y-%m-%d %R", "%T", "%R"})
    if (const auto moment = moment_in_format(upper, format, format[1] == 'Y')) return moment;
  return std::nullopt;
}

std::optional<Nanos> parse_past_moment(std::string_view text) {
  const Nanos now = unix_now();
  if (const std::optional<Nanos> moment = parse_moment(text)) {
    const bool is_time_of_day = trimmed(text).substr(0, 3).find(':') != std::string_view::npos;
    return is_time_of_day && *moment > now ? *moment - kDay : *moment;
  }
  const bool has_unit = text.find_first_not_of("0123456789. \t") != std::string_view::npos;
  const std::optional<Nanos> ago = has_unit ? parse_duration(text) : std::nullopt;
  return ago ? std::optional(now - *ago) : std::nullopt;
}

std::optional<std::string> parse_address(std::string_view text) {
  const std::string address = lower_case(trimmed(text));
  const std::size_t colon = address.rfind(':');
  std::string host = colon == std::string::npos ? "localhost" : address.substr(0, colon);
  const std::string digits = address.substr(colon + 1);
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (error != std::errc() || *end != '\0' || host.find_first_of(",+/ ") != std::string::npos)
    return std::nullopt;
  if (host == "localhost") host = "127.0.0.1";
  return (host.empty() ? "0.0.0.0" : host) + ":" + std::to_string(port);
}

}  // namespace ringside::cli
