#include "cli/io/values.h"

#include <charconv>
#include <ctime>
#include <vector>

#include "common/base/settings.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// Of the readings of a text, the one that is meant.
enum class Wanted { kNearest, kLatestPast };

// An hour comes twice when daylight saving ends, and that day is not 24 hours long.
std::vector<std::time_t> moments_on_local_clock(const std::tm& fields, bool has_date) {
  std::vector<std::time_t> moments;
  for (int days = has_date ? 0 : -1; days <= (has_date ? 0 : 1); ++days) {
    for (const int is_summer : {-1, 0, 1}) {
      std::tm day = fields;
      day.tm_mday += days;
      day.tm_isdst = is_summer;
      const std::time_t moment = std::mktime(&day);
      if (is_summer < 0 || (day.tm_hour == fields.tm_hour && day.tm_min == fields.tm_min))
        moments.push_back(moment);
    }
  }
  return moments;
}

std::vector<std::time_t> moments_in_zone(std::tm fields, bool has_date) {
  constexpr std::time_t kDay = 24 * 3600;
  const long offset = fields.tm_gmtoff;
  const std::time_t moment = timegm(&fields) - offset;
  if (has_date) return {moment};
  return {moment - 2 * kDay, moment - kDay, moment, moment + kDay, moment + 2 * kDay};
}

std::optional<Nanos> moment_in_format(const std::string& text, std::string_view format, Wanted wanted) {
  const bool is_unix = format == "%s", has_date = is_unix || format.starts_with("%Y");
  const std::time_t now = unix_now() / kSecond;
  std::tm fields{};
  localtime_r(&now, &fields);
  fields.tm_sec = 0;
  const char* rest = strptime(text.c_str(), format.data(), &fields);
  if (!rest) return std::nullopt;
  double fraction = 0;
  if (*rest == '.')
    rest = std::from_chars(rest, text.data() + text.size(), fraction, std::chars_format::fixed).ptr;
  const bool has_zone = *rest != '\0';
  if (has_zone && (is_unix || !(rest = strptime(rest, " %z", &fields)) || *rest != '\0')) return std::nullopt;
  const std::vector<std::time_t> moments = is_unix    ? std::vector<std::time_t>{std::stol(text)}
                                           : has_zone ? moments_in_zone(fields, has_date)
                                                      : moments_on_local_clock(fields, has_date);
  const std::time_t seconds = std::ranges::min(moments, {}, [=](std::time_t moment) {
    return std::pair(wanted == Wanted::kLatestPast && moment > now, std::abs(moment - now));
  });
  if (seconds <= 0 || seconds > kForever / kSecond) return std::nullopt;
  return seconds * kSecond + static_cast<Nanos>(fraction * kSecond);
}

std::optional<Nanos> moment_in(std::string_view text, Wanted wanted) {
  std::string upper(trimmed(text));
  std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (upper.starts_with('@')) upper.erase(0, 1);
  // Fewer digits are more likely meant as a delay, which would line up nothing.
  constexpr std::size_t kUnixDigits = 10;
  if (std::min(upper.find_first_not_of("0123456789"), upper.size()) == kUnixDigits)
    return moment_in_format(upper, "%s", wanted);
  for (const char* format : {"%Y-%m-%dT%T", "%Y-%m-%d %T", "%Y-%m-%dT%R", "%Y-%m-%d %R", "%T", "%R"})
    if (const auto moment = moment_in_format(upper, format, wanted)) return moment;
  return std::nullopt;
}

}  // namespace

std::optional<Nanos> parse_moment(std::string_view text) { return moment_in(text, Wanted::kNearest); }

std::optional<Nanos> parse_past_moment(std::string_view text) {
  if (const std::optional<Nanos> moment = moment_in(text, Wanted::kLatestPast)) return moment;
  const bool has_unit = text.find_first_not_of("0123456789. \t") != std::string_view::npos;
  const std::optional<Nanos> ago = has_unit ? parse_duration(text) : std::nullopt;
  return ago ? std::optional(unix_now() - *ago) : std::nullopt;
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
