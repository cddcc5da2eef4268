// Printing. Text from a map or a file passes through here, so that it stays text.
#pragma once

#include <string_view>

#include "analysis/text/json.h"
#include "common/base/settings.h"

namespace ringside::cli {

void print_line(std::string_view line);
// For text that is already safe, and has its newlines.
void print_rendered(std::string_view text);
void print_json(const Json& json);
// To stderr.
void complain(std::string_view message);
// Throws if anything could not be written.
void flush_output();

// Complains of the values that were refused.
Settings checked_settings();

}  // namespace ringside::cli
