// A process's environment variables.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

namespace ringside {

class Variables {
 public:
  static Variables of_this_process();
  // Each is NAME=VALUE and ends in a NUL, as in /proc/PID/environ.
  explicit Variables(std::string_view text = {});

  // The first of these that is set, trimmed; empty if none is.
  std::string_view first_of(std::initializer_list<const char*> names) const;
  // Adds a line for each that tunes NCCL, libfabric or CUDA.
  void add_tuning_to(std::string& lines) const;

 private:
  void add(std::string_view variable);

  std::map<std::string, std::string, std::less<>> values_;
};

// As NAME=VALUE, if it has a value and a map has room for it.
void add_setting(std::string_view name, std::string_view value, std::string& lines);

}  // namespace ringside
