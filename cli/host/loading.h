// Whether NCCL would load the plugin, by the rules of its release.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ringside::cli {

// The one spelling that every NCCL release takes: a bare file name, found on the loader's path.
constexpr const char* kPluginName = "libnccl-profiler-ringside.so";

// That of this install or build. Throws std::runtime_error.
std::string find_plugin_folder();

struct Nccl {
  std::string path;
  int version;  // 22705 is 2.27.5

  std::string version_text() const;
};
// Loads the library to ask it. Throws std::runtime_error.
Nccl open_nccl(const std::string& path);
// The one that Python would import, or else the loader's. An empty `python` is python3.
std::string likely_nccl(const std::string& python);

struct PythonLoad {
  std::string python;
  std::string error;  // the loader's; empty if it loads
};
// Throws std::runtime_error if Python does not run.
PythonLoad load_in_python(const std::string& python, const std::string& plugin);

// What NCCL passes to dlopen, in order, for that value of NCCL_PROFILER_PLUGIN.
std::vector<std::string> names_tried(const std::string& setting, int nccl_version);

struct LoadedLibrary {
  std::string path;
  bool is_ringside;
};
// Throws std::runtime_error with the loader's words.
LoadedLibrary open_profiler(const std::vector<std::string>& names);

}  // namespace ringside::cli
