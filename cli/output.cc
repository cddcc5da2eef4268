#include "cli/output.h"

#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }
void print_json(const Json& json) { std::puts(json_text(json).c_str()); }

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fprintf(stderr, "ringside: %s\n", printable(message).c_str());
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) throw_error(errno, "cannot write the output");
}

std::string columns(std::span<const std::string> cells, std::span<const int> widths, std::string_view gap) {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string padding(std::max<std::ptrdiff_t>(std::abs(widths[i]) - std::ssize(cells[i]), 0), ' ');
    line.append(i ? gap : "").append(widths[i] < 0 ? cells[i] + padding : padding + cells[i]);
  }
  return line;
}

std::string bytes_text(std::uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; bytes >= 1 << 20; bytes >>= 10, ++unit) value /= 1024;
  char text[24];
  std::snprintf(text, sizeof text, "%.4g %ciB", value, *unit);
  return text;
}

std::string time_text(std::int64_t unix_ns) {
  const std::time_t seconds = unix_ns / kSecond;
  std::tm local{};
  localtime_r(&seconds, &local);
  char text[64];
  std::snprintf(text, sizeof text, "%02d:%02d:%02d.%06d", local.tm_hour, local.tm_min, local.tm_sec,
                static_cast<int>(std::abs(unix_ns % kSecond) / kMicrosecond));
  return text;
}

}  // namespace ringside::cli
