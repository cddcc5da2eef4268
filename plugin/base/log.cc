#include "plugin/base/log.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/base/text.h"

namespace ringside {
namespace {

constexpr int kWarnLevel = 2, kInfoLevel = 3;
constexpr unsigned long kInitAndProfileFlags = 0x1 | 0x4000;

std::atomic<Logger> current_logger;
std::atomic<bool> logger_hides_warnings;

// NCCL's own logger is silent unless NCCL_DEBUG asks, and nobody should miss a hang or a typo for that.
bool hides_warnings(Logger logger) {
  Dl_info library{};
  if (!dladdr(reinterpret_cast<void*>(logger), &library) || !library.dli_fname) return false;
  const std::string_view path = library.dli_fname, name = path.substr(path.rfind('/') + 1);
  if (!name.starts_with("libnccl") && !name.starts_with("librccl") && !name.starts_with("libtorch"))
    return false;
  const char* setting = std::getenv("NCCL_DEBUG");
  const std::string level = lower_case(setting ? setting : "");
  return level != "warn" && level != "info" && level != "trace";
}

void log(int level, std::string_view message) noexcept try {
  const std::string line = printable(message);
  const Logger logger = current_logger.load();
  if (logger) logger(level, kInitAndProfileFlags, "ringside", 0, "Ringside: %s", line.c_str());
  if (level == kWarnLevel && (!logger || logger_hides_warnings))
    std::fprintf(stderr, "Ringside: %s\n", line.c_str());
} catch (const std::bad_alloc&) {
  // A message is not worth the job.
}

}  // namespace

void set_logger(Logger logger) {
  if (logger && logger != current_logger) logger_hides_warnings = hides_warnings(logger);
  current_logger = logger;
}

void warn(std::string_view message) noexcept { log(kWarnLevel, message); }
void inform(std::string_view message) noexcept { log(kInfoLevel, message); }

}  // namespace ringside
