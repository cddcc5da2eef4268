#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "cli/host/loading.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "cli/probes/run_lookout.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// Last, so that it hides nothing of the job's.
void append_to(const char* variable, char separator, const std::string& value) {
  const char* given = std::getenv(variable);
  const std::string list = given ? given : "";
  if ((separator + list + separator).find(separator + value + separator) != std::string::npos) return;
  setenv(variable, (list.empty() ? value : list + separator + value).c_str(), 1);
}

// An install has it in a folder of its own, and a build beside the plugin.
std::string find_hook_folder(const std::filesystem::path& plugin_folder) {
  for (const std::filesystem::path& folder : {plugin_folder / "libfabric", plugin_folder})
    if (std::filesystem::exists(folder / "libringside-fi.so")) return folder;
  throw std::runtime_error("--fabric needs libringside-fi.so: build Ringside with --with-libfabric");
}

}  // namespace

int run(const std::vector<std::string>& command, bool trace, bool fabric) {
  if (command.empty() || command.front().starts_with('-')) {
    complain("usage: ringside run [--trace] [--fabric] -- COMMAND [ARGUMENT...]");
    return kWrongUsage;
  }
  const std::string folder = find_plugin_folder();
  if (folder.find_first_of(":;") != std::string::npos)
    throw std::runtime_error("LD_LIBRARY_PATH cannot hold " + folder + ", which has a colon or semicolon");
  append_to("LD_LIBRARY_PATH", ':', folder);
  if (fabric) {
    append_to("FI_PROVIDER_PATH", ':', find_hook_folder(folder));
    append_to("FI_HOOK", ';', "ringside");
  }

  const char* other = std::getenv("NCCL_PROFILER_PLUGIN");
  if (other && *other && !std::strstr(other, "ringside"))
    complain(std::string("NCCL loads one profiler, so Ringside takes the place of ") + other);
  setenv("NCCL_PROFILER_PLUGIN", kPluginName, 1);
  if (trace) setenv("RINGSIDE_TRACE", "1", 1);

  leave_lookout_behind();
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  throw_error(errno, "cannot run " + command.front());
}

}  // namespace ringside::cli
