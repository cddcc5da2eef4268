// JSON values as Ringside's types. One that is missing or of the wrong type reads as its default.
#pragma once

#include <algorithm>
#include <charconv>

#include "analysis/read/json_file.h"
#include "common/model/limits.h"

namespace ringside::analysis {

using Value = std::optional<Element>;

inline Value member_of(Object object, std::string_view key) {
  Element value;
  return object[key].get(value) ? std::nullopt : Value(value);
}

// Tools such as jq turn large integers into floating point.
inline std::int64_t integer_of(const Value& value, std::int64_t otherwise = 0) {
  if (!value) return otherwise;
  if (std::int64_t whole = 0; !value->get(whole)) return whole;
  if (double real = 0; !value->get(real) && std::abs(real) < 9e18) return static_cast<std::int64_t>(real);
  return otherwise;
}

inline std::uint64_t unsigned_of(const Value& value) { return std::max<std::int64_t>(integer_of(value), 0); }
inline int rank_of(const Value& value) { return checked_rank(integer_of(value, -1)); }

inline bool is_true(const Value& value) {
  bool truth = false;
  return value && !value->get(truth) && truth;
}

inline std::string_view string_of(const Value& value) {
  std::string_view text;
  return value && !value->get(text) ? text : std::string_view();
}

inline std::uint64_t comm_hash_of(const Value& text) {
  std::string_view digits = string_of(text);
  if (digits.starts_with("0x")) digits.remove_prefix(2);
  std::uint64_t hash = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), hash, 16);
  return hash;
}

inline Nanos nanos_of_micros(Element microseconds) {
  // Old PyTorch traces count from 1970, with no base.
  constexpr auto kLongestSpan = static_cast<double>(kForever) / 2;
  double value = 0;
  if (microseconds.get(value)) return 0;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): llround is a call, and only negative times differ
  return static_cast<Nanos>(std::clamp(value * kMicrosecond + 0.5, -kLongestSpan, kLongestSpan));
}

}  // namespace ringside::analysis
