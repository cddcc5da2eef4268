#include "common/trace/json_cursor.h"

#include <nlohmann/json.hpp>

namespace ringside {

std::string json_string(std::string_view text) {
  using Json = nlohmann::ordered_json;
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace ringside
