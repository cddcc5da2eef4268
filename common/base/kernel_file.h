// The small files of /proc and /sys, any of which may be absent or closed to us.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ringside {

// Its first 4 KiB, trimmed. Empty if it cannot be read.
std::string kernel_text(const std::string& path);
// The rest of the first line that begins with the label, less a colon and spaces.
std::string_view value_after(std::string_view label, std::string_view text);
std::optional<std::uint64_t> leading_number(std::string_view text);

}  // namespace ringside
