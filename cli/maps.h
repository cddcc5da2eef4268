// Finds the sample maps that a command should read, and describes what is in them.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "cli/commands.h"
#include "cli/output.h"
#include "common/base/settings.h"
#include "common/map/reader.h"

namespace ringside::cli {

// A map that cannot be read is complained of once, and skipped.
class MapSet {
 public:
  explicit MapSet(const MapOptions& options);

  // Takes in new maps, visits all, and lets go of those that have been removed.
  void for_each(const std::function<void(const std::string& path, MapReader&)>& visit);

  // Complains if there was no map at all.
  int exit_code() const;

 private:
  std::vector<std::string> find_paths();
  bool is_outdone(MapReader& map);
  void fail(const std::string& path, const std::exception& error);

  Settings settings_;
  std::vector<int> pids_;
  std::vector<std::string> places_;
  bool named_by_user_;
  std::map<std::string, std::optional<MapReader>> maps_;
  std::vector<std::string> unlistable_;
  bool failed_ = false, found_ = false;
};

using Names = std::vector<std::string>;

Json sample_json(const ringside_sample& sample, const Names& names);
// With whose it is.
Json sample_line(const ringside_sample& sample, const Names& names, const ringside_process& process);
// Such as "AllReduce #12" or "Send #3 to 1".
std::string operation_text(const ringside_sample& sample, const Names& names);

}  // namespace ringside::cli
