#pragma once

#include <pwd.h>

#include <array>
#include <string>

namespace ringside::cli {

// A name, or the number if it has none.
inline std::string user_name(uid_t user) {
  passwd entry{}, *found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(user, &entry, texts.data(), texts.size(), &found);
  return found ? entry.pw_name : std::to_string(user);
}

}  // namespace ringside::cli
