// Printing. Text from a map or a file passes through here, so that it stays text.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

namespace ringside::cli {

using Json = nlohmann::ordered_json;

std::string json_text(const Json& json);
void print_line(std::string_view line);
void print_json(const Json& json);
// To stderr.
void complain(std::string_view message);
// Throws if anything could not be written.
void flush_output();

// Pads each cell to its width; a negative one is flush left.
std::string columns(std::span<const std::string> cells, std::span<const int> widths, std::string_view gap);
std::string bytes_text(std::uint64_t bytes);
// Local time of day, to the microsecond.
std::string time_text(std::int64_t unix_ns);

}  // namespace ringside::cli
