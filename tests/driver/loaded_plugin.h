// A profiler plugin, loaded and called as NCCL does it.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "descriptors.h"

namespace driver {

struct CommSpec {
  std::uint64_t hash = 0xc0ffee;
  int rank = 0, ranks = 2, nodes = 2;
  const char* name = nullptr;
};

// Throws std::runtime_error if the plugin breaks the ABI: a result other than 0, or a handle not written.
class LoadedPlugin {
 public:
  LoadedPlugin(const std::string& path, int version);
  LoadedPlugin(const LoadedPlugin&) = delete;
  LoadedPlugin& operator=(const LoadedPlugin&) = delete;
  ~LoadedPlugin() { dlclose(library_); }

  void* init(const CommSpec& spec);
  void finalize(void* context) const;
  // The descriptor is passed at exactly its size, with an unreadable page after it.
  void* start(void* context, const Descriptor& descriptor) const;
  void stop(void* handle) const;
  void state(void* handle, int state, std::optional<std::uint64_t> value = std::nullopt, int steps = 0) const;

  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  // All that any plugin has logged at the level of warnings since the last call.
  static std::vector<std::string> take_warnings();

  const int version;
  std::atomic<int> mask{0};

 private:
  void* symbol(const std::string& name) const;

  void* library_;
  void* const* table_;
};

}  // namespace driver

// Calls a function of ringside.h in the copy that `plugin` loaded.
#define RINGSIDE(plugin, function) (plugin).find<decltype(ringside_##function)>("ringside_" #function)
