#include "analysis/text/json.h"

#include <nlohmann/json.hpp>

namespace ringside {

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace ringside
