// Takes plain structs from bytes that may be damaged.
#pragma once

#include <cstring>
#include <string_view>

#include "common/base/clock.h"

namespace ringside {

// False if there are too few.
template <typename Plain>
bool take_bytes(std::string_view& bytes, Plain& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

// A few such can be added or subtracted.
constexpr bool is_sane(Nanos time) { return time > -kForever / 4 && time < kForever / 4; }

}  // namespace ringside
