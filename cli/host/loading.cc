#include "cli/host/loading.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "analysis/text/phrases.h"
#include "cli/io/command.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// -I would leave out a user's site-packages, so only the current folder goes.
constexpr const char* kWithoutCurrentFolder = "import sys; sys.path = [path for path in sys.path if path]\n";
// PyTorch's wheels bring their own NCCL.
constexpr const char* kFindNccl =
    "import importlib.util; print(*importlib.util.find_spec('nvidia.nccl').submodule_search_locations)";
// By the time that NCCL loads a profiler, PyTorch has loaded its C++ runtime.
constexpr const char* kLoadPlugin = R"(import contextlib, ctypes
with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):
    import torch
print(sys.executable + " with PyTorch" * ("torch" in sys.modules))
try:
    ctypes.CDLL(sys.argv[1])
except OSError as error:
    print(error)
)";

std::string ask_python(const std::string& python, const char* script, const std::string& argument = "") {
  constexpr Nanos kTimeToImport = 120 * kSecond;
  return output_of(
      {python.empty() ? "python3" : python, "-c", std::string(kWithoutCurrentFolder) + script, argument},
      kTimeToImport, 1 << 20);
}

std::string path_of_library(void* library) {
  link_map* entry = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &entry);
  return entry->l_name;
}

}  // namespace

std::string find_plugin_folder() {
  namespace fs = std::filesystem;
  const fs::path own = fs::read_symlink("/proc/self/exe").parent_path();
  std::vector<std::string> tried;
  for (const fs::path& folder : {own / ".libs", own.parent_path() / "lib", fs::path(RINGSIDE_LIBDIR)}) {
    if (fs::exists(folder / kPluginName)) return folder;
    tried.push_back(folder);
  }
  throw std::runtime_error(fmt::format("cannot find {} in {}", kPluginName, joined(tried, ", ")));
}

std::string Nccl::version_text() const {
  const int per_major = version < 10000 ? 1000 : 10000;  // up to 2.8
  return fmt::format("{}.{}.{}", version / per_major, version % per_major / 100, version % 100);
}

Nccl open_nccl(const std::string& path) {
  // In a namespace of its own, as it may bring a newer C++ runtime than this program has loaded.
  void* library = dlmopen(LM_ID_NEWLM, path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) throw std::runtime_error(dlerror());
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"));
  Nccl nccl{path_of_library(library), 0};
  if (!get_version || get_version(&nccl.version) != 0) throw std::runtime_error(path + " is not NCCL");
  return nccl;
}

std::string likely_nccl(const std::string& python) try {
  return fmt::format("{}/lib/libnccl.so.2", trimmed(ask_python(python, kFindNccl)));
} catch (const std::runtime_error&) {
  return "libnccl.so.2";
}

PythonLoad load_in_python(const std::string& python, const std::string& plugin) {
  const std::string said = ask_python(python, kLoadPlugin, plugin);
  std::string_view rest = said;
  const std::string_view which = take_until("\n", rest);
  if (which.empty()) throw std::runtime_error(python + " is not Python");
  return {std::string(which), std::string(trimmed(rest))};
}

std::vector<std::string> names_tried(const std::string& setting, int nccl_version) {
  if (setting.empty()) return {"libnccl-profiler.so"};
  const std::string expanded = "libnccl-profiler-" + setting + ".so";
  const bool is_library = setting.starts_with("lib") && setting.ends_with(".so");
  if (nccl_version < 22600) return {setting};
  if (nccl_version < 22700) return {setting, expanded};
  if (nccl_version < 22705) return {is_library ? setting : expanded};
  if (is_library || setting.find('/') != std::string::npos) return {setting};
  return {setting, expanded};
}

LoadedLibrary open_profiler(const std::vector<std::string>& names) {
  std::vector<std::string> errors;
  for (const std::string& name : names) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))
      return {path_of_library(library), dlsym(library, "ringside_trace_start") != nullptr};
    errors.emplace_back(dlerror());
  }
  throw std::runtime_error(joined(errors, "; "));
}

}  // namespace ringside::cli
