// Numbers and lists as people read them.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ringside {

// Such as "1 file" or "3 files".
std::string count_of(std::uint64_t count, std::string_view noun);
// Such as "rank 3" or "ranks 0-2, 7". A long list ends in "and 12 more".
std::string list_of(std::string_view noun, std::vector<int> numbers);
std::string joined(const std::vector<std::string>& texts, std::string_view separator);
std::string percent_text(double share);
// To three significant digits.
std::string number_text(double value);
std::string span_text(double nanoseconds);
std::string bytes_text(std::uint64_t bytes);
// Local time of day, to the microsecond.
std::string time_text(std::int64_t unix_ns);
// Local, as ISO 8601.
std::string date_and_time_text(std::int64_t unix_ns);

}  // namespace ringside
