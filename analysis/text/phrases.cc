#include "analysis/text/phrases.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ctime>

#include "common/base/clock.h"
#include "common/base/text.h"

namespace ringside {

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_of(std::string_view noun, std::vector<int> numbers) {
  constexpr std::size_t kMaxRuns = 8;
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::vector<std::string> runs;
  std::size_t next = 0;
  while (next < numbers.size() && runs.size() < kMaxRuns) {
    const int first = numbers[next];
    int last = first;
    for (++next; next < numbers.size() && numbers[next] == last + 1; ++next) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  const std::string more = next < numbers.size() ? fmt::format(" and {} more", numbers.size() - next) : "";
  return fmt::format("{}{} {}{}", noun, numbers.size() == 1 ? "" : "s", joined(runs, ", "), more);
}

std::string joined(const std::vector<std::string>& texts, std::string_view separator) {
  return fmt::format("{}", fmt::join(texts, separator));
}

std::string percent_text(double share) {
  // As of one stop in a week.
  if (share > 0 && share < 0.005) return "under 1%";
  return fmt::format("{}%", std::lround(share * 100));
}

std::string number_text(double value) {
  return std::abs(value) >= 999.5 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string span_text(double nanoseconds) {
  constexpr auto kLongest = static_cast<double>(kForever);
  return duration_text(std::llround(std::clamp(nanoseconds, -kLongest, kLongest)));
}

std::string bytes_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; bytes >= 1 << 20; bytes >>= 10, ++unit) value /= 1024;
  return fmt::format("{:.4g} {}iB", value, *unit);
}

std::string date_and_time_text(std::int64_t unix_ns) {
  return fmt::format("{:%FT%T%z}", fmt::localtime(static_cast<std::time_t>(unix_ns / kSecond)));
}

std::string time_text(std::int64_t unix_ns) {
  const std::time_t seconds = unix_ns / kSecond;
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{:02}:{:02}:{:02}.{:06}", local.tm_hour, local.tm_min, local.tm_sec,
                     std::abs(unix_ns % kSecond) / kMicrosecond);
}

}  // namespace ringside
