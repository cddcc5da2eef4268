// Text from users and from other processes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace ringside {

std::string_view trimmed(std::string_view text);
// Takes the text up to the first of those characters, and that character, off the front.
std::string_view take_until(std::string_view separators, std::string_view& text);
std::string lower_case(std::string_view text);
// Safe for a terminal or a one-line log: control characters become \xNN.
std::string printable(std::string_view text);
std::string hex(std::uint64_t value);
std::string error_text(int error_number);
// Such as "1.50 ms".
std::string duration_text(std::int64_t nanoseconds);

template <std::size_t N>
void copy_text(char (&target)[N], std::string_view text) {
  std::fill(std::copy_n(text.begin(), std::min(text.size(), N - 1), target), target + N, '\0');
}

// The array need not end in a NUL.
template <std::size_t N>
std::string text_of(const char (&source)[N]) {
  return {source, strnlen(source, N)};
}

}  // namespace ringside
