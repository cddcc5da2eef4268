#include "plugin/probes/environment.h"

#include <sys/utsname.h>

#include "common/base/kernel_file.h"
#include "common/base/text.h"
#include "common/base/variables.h"
#include "plugin/base/nccl_symbol.h"

namespace ringside {
namespace {

std::string nccl_version(const void* of_nccl) {
  const auto get_version = reinterpret_cast<int (*)(int*)>(nccl_symbol(of_nccl, "ncclGetVersion"));
  int code = 0;
  if (!get_version || get_version(&code) != 0) return "";
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

// Containers and sandboxes that hide /sys/module still have this file.
std::string driver_version() {
  const std::string text = kernel_text("/proc/driver/nvidia/version");
  for (std::string_view line = value_after("NVRM version", text); !line.empty();)
    if (const std::string_view word = take_until(" ", line);
        leading_number(word) && word.find('.') != word.npos)
      return std::string(word);
  return "";
}

}  // namespace

std::string describe_environment(const void* of_nccl) {
  std::string text;
  utsname system{};
  uname(&system);
  add_setting("NCCL version", nccl_version(of_nccl), text);
  add_setting("driver version", driver_version(), text);
  add_setting("kernel", system.release, text);
  add_setting("CPU model", value_after("model name", kernel_text("/proc/cpuinfo")), text);
  Variables::of_this_process().add_tuning_to(text);
  return text;
}

}  // namespace ringside
