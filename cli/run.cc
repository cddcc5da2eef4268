#include <unistd.h>

#include <cstdlib>

#include "base/descriptor.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/host/loading.h"
#include "cli/output.h"

namespace ringside::cli {
int run(const std::vector<std::string>& command, bool trace) {
  if (command.empty() || command.front().starts_with('-')) {
    complain("usage: ringside run [--trace] -- COMMAND [ARGUMENT...]");
    return kWrongUsage;
  }
  std::string search_path = find_plugin_folder();
  if (search_path.find_first_of(":;") != std::string::npos)
    throw std::runtime_error("LD_LIBRARY_PATH cannot hold " + search_path +
                             ", which has a colon or semicolon");
  if (const char* rest = std::getenv("LD_LIBRARY_PATH"); rest && *rest)
    search_path = rest + (":" + search_path);  // last, so that it hides none of the job's libraries

  setenv("LD_LIBRARY_PATH", search_path.c_str(), 1);

  const char* other = std::getenv("NCCL_PROFILER_PLUGIN");
  if (other && *other && !std::strstr(other, "ringside"))
    complain(std::string("NCCL loads one profiler, so Ringside takes the place of ") + other);
  setenv("NCCL_PROFILER_PLUGIN", kPluginName, 1);
  if (trace) setenv("RINGSIDE_TRACE", "1", 1);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  throw_error(errno, "cannot run " + command.front());
}

}  // namespace ringside::cli
