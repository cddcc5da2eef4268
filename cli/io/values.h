// The values of options, as users type them. Each is empty if the text is not one.
#pragma once

#include <optional>
#include <string>

#include "common/base/clock.h"

namespace ringside::cli {

// Unix nanoseconds, from Unix seconds, ISO 8601, or a time of day in the nearest 24 hours.
std::optional<Nanos> parse_moment(std::string_view text);
// The same, but a time of day is the latest such, and a duration such as 15m is that long ago.
std::optional<Nanos> parse_past_moment(std::string_view text);
// As HOST:PORT. A port alone is on loopback, and ":PORT" on every interface.
std::optional<std::string> parse_address(std::string_view text);

}  // namespace ringside::cli
