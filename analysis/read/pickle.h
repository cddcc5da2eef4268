// Reads a pickle of plain data. It runs nothing: one that names a class or a function is refused.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace ringside::analysis {

constexpr char kPickleStart = '\x80';

// Tuples become arrays. It leaves out the members that have that key, or a key that is no string. Throws
// std::runtime_error.
nlohmann::json read_pickle(std::string_view bytes, std::string_view key_left_out);

}  // namespace ringside::analysis
