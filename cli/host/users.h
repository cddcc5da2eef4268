#pragma once

#include <pwd.h>

#include <string>

namespace ringside::cli {

// A name, or the number if it has none.
inline std::string user_name(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry ? entry->pw_name : std::to_string(user);
}

}  // namespace ringside::cli
