// Appends JSON to memory that is known to be large enough. A trace is a million events a second, which a
// JSON library cannot write within the cost target; it still escapes all text from outside.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "common/base/clock.h"

namespace ringside {

// A JSON string, with any invalid UTF-8 replaced.
std::string json_string(std::string_view text);

// Nanoseconds, not negative, to be written as microseconds.
struct Micros {
  Nanos value;
};

// Text that is copied whole with what follows it, up to N bytes, as that needs no call and no branch.
template <std::size_t N>
struct Padded {
  std::array<char, N> bytes;
  std::size_t length;
};

// Hot code passes it by value, as through a reference each byte written makes the compiler load it again.
class JsonCursor {
 public:
  explicit JsonCursor(char* at) : at_(at) {}
  char* position() const { return at_; }

  template <typename... Pieces>
  [[gnu::always_inline]] JsonCursor& operator()(const Pieces&... pieces) {
    (put(pieces), ...);
    return *this;
  }

 private:
  static constexpr std::size_t kLongestNumber = 32;
  // Three digits to a row; the fourth byte lets one move copy them.
  static constexpr auto kDigits = [] {
    std::array<std::array<char, 4>, 1000> rows{};
    for (int n = 0; n < 1000; ++n)
      rows[n] = {static_cast<char>('0' + n / 100), static_cast<char>('0' + n / 10 % 10),
                 static_cast<char>('0' + n % 10)};
    return rows;
  }();

  template <std::size_t N>
  [[gnu::always_inline]] void put(const char (&literal)[N]) {
    std::memcpy(at_, literal, N - 1);
    at_ += N - 1;
  }
  [[gnu::always_inline]] void put(std::string_view text) {
    std::memcpy(at_, text.data(), text.size());
    at_ += text.size();
  }
  template <std::size_t N>
  [[gnu::always_inline]] void put(const Padded<N>& text) {
    std::memcpy(at_, text.bytes.data(), N);
    at_ += text.length;
  }
  [[gnu::always_inline]] void put(std::integral auto number) {
    auto magnitude = static_cast<std::uint64_t>(number);
    if constexpr (std::signed_integral<decltype(number)>) {
      if (number < 0) [[unlikely]] {
        *at_++ = '-';
        magnitude = -magnitude;
      }
    }
    at_ = put_digits(at_, magnitude);
  }
  void put(double number) {
    at_ = std::to_chars(at_, at_ + kLongestNumber, number, std::chars_format::general, 6).ptr;
  }
  [[gnu::always_inline]] void put(Micros time) {
    const auto nanos = static_cast<std::uint64_t>(time.value);
    at_ = put_digits(at_, nanos / 1000);
    *at_ = '.';
    at_ = put_three(at_ + 1, nanos % 1000);
  }

  [[gnu::always_inline]] static char* put_three(char* at, std::uint64_t below_1000) {
    std::memcpy(at, kDigits[below_1000].data(), 4);
    return at + 3;
  }
  [[gnu::always_inline]] static char* put_leading(char* at, std::uint64_t below_1000) {
    const std::size_t zeroes = (below_1000 < 100) + (below_1000 < 10);
    std::memcpy(at, reinterpret_cast<const char*>(&kDigits) + below_1000 * 4 + zeroes, 4);
    return at + 3 - zeroes;
  }
  [[gnu::always_inline]] static char* put_digits(char* at, std::uint64_t number) {
    if (number < 1000) return put_leading(at, number);
    if (number < 1'000'000) return put_three(put_leading(at, number / 1000), number % 1000);
    if (number >= 1'000'000'000) return std::to_chars(at, at + kLongestNumber, number).ptr;
    return put_three(put_three(put_leading(at, number / 1'000'000), number / 1000 % 1000), number % 1000);
  }

  char* at_;
};

}  // namespace ringside
