#include "common/base/text.h"

#include <cinttypes>
#include <cstdio>
#include <system_error>

namespace ringside {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string_view take_until(std::string_view separators, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  return result;
}

std::string printable(std::string_view text) {
  std::string result;
  int continuation_bytes = 0;
  unsigned char previous = 0;
  for (const unsigned char byte : text) {
    // 0x80 to 0x9f are controls too, alone or as UTF-8, but not inside another character.
    const bool high_control = byte >= 0x80 && byte < 0xa0 && (continuation_bytes == 0 || previous == 0xc2);
    if (byte < 0x20 || byte == 0x7f || high_control) {
      constexpr std::string_view kDigits = "0123456789abcdef";
      result += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    } else {
      result += static_cast<char>(byte);
    }
    const bool continues = byte >= 0x80 && byte < 0xc0 && continuation_bytes > 0;
    continuation_bytes =
        continues ? continuation_bytes - 1 : (byte >= 0xc2) + (byte >= 0xe0) + (byte >= 0xf0);
    previous = byte;
  }
  return result;
}

std::string hex(std::uint64_t value) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%016" PRIx64, value);
  return text;
}

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

std::string duration_text(std::int64_t nanoseconds) {
  double value = static_cast<double>(nanoseconds) / 1000;
  const char* unit = "us";
  for (const char* larger : {"ms", "s"}) {
    if (value < 1000) break;
    value /= 1000;
    unit = larger;
  }
  char text[40];
  std::snprintf(text, sizeof text, "%.2f %s", value, unit);
  return text;
}

}  // namespace ringside
