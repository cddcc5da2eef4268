// Who may ask, and how much.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "common/base/clock.h"

namespace ringside::cli {

// Throws std::runtime_error if the file holds no token.
std::string read_token(const std::string& path);
bool is_token(std::string_view given, const std::string& token);

// Lets one piece of work run at a time, and gives each asker a fifth of the time at most.
class Turns {
 public:
  static constexpr auto kTokenHolder = static_cast<uid_t>(-1);

  // False, with nothing done, if that asker has had its share or too many wait.
  bool take(uid_t asker, const std::function<void()>& work);

 private:
  std::mutex accounts_, turn_;
  std::map<uid_t, Nanos> paid_until_;
  int waiting_ = 0;
};

}  // namespace ringside::cli
