#include "cli/phrases.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "common/base/clock.h"
#include "common/base/text.h"

namespace ringside::cli {

std::string count_of(std::uint64_t count, std::string_view noun) {
  return words(count, " ", noun, count == 1 ? "" : "s");
}

std::string list_of(std::string_view noun, std::vector<int> numbers) {
  constexpr int kMaxRuns = 8;
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::string text = words(noun, numbers.size() == 1 ? " " : "s ");
  int runs = 0;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    if (runs++ == kMaxRuns) return words(text, " and ", numbers.size() - first, " more");
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += words(first ? ", " : "", numbers[first], last > first ? words("-", numbers[last]) : "");
  }
  return text;
}

std::string percent_text(double share) { return words(std::lround(share * 100), "%"); }

std::string number_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, std::abs(value) >= 999.5 ? "%.0f" : "%.3g", value);
  return text;
}

std::string span_text(double nanoseconds) {
  constexpr auto kLongest = static_cast<double>(kForever);
  return duration_text(std::llround(std::clamp(nanoseconds, -kLongest, kLongest)));
}

}  // namespace ringside::cli
