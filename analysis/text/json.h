#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace ringside {

using Json = nlohmann::ordered_json;

// One line of ASCII, so that no text from a file can act on a terminal.
std::string json_text(const Json& json);

}  // namespace ringside
