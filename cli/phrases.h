// Pieces of sentences.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ringside::cli {

// Joins text and whole numbers.
template <typename... Parts>
std::string words(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<typename Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>)
      text += std::to_string(part);
    else
      text += part;
  };
  (append(parts), ...);
  return text;
}

// Such as "1 file" or "3 files".
std::string count_of(std::uint64_t count, std::string_view noun);
// Such as "rank 3" or "ranks 0-2, 7". A long list ends in "and 12 more".
std::string list_of(std::string_view noun, std::vector<int> numbers);
std::string percent_text(double share);
// To three significant digits.
std::string number_text(double value);
std::string span_text(double nanoseconds);

}  // namespace ringside::cli
