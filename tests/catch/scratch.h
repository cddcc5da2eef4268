// A folder, and settings that point into it, for one test.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/map/reader.h"

using Environment = std::map<std::string, std::string>;

class Scratch {
 public:
  // Clears every other RINGSIDE_ setting.
  explicit Scratch(const Environment& settings = {});
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // In the output folder, by name.
  std::vector<std::filesystem::path> outputs() const;
  std::vector<std::string> maps() const;
  // The only one.
  ringside::MapReader map() const;
  std::vector<ringside_sample> samples(int kind) const;

  const std::filesystem::path path;
};

// Polls for up to half a minute.
bool eventually(const std::function<bool()>& condition);
void sleep_ms(int milliseconds);
double resident_mib();
