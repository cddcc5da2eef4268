#include "plugin/probes/environment.h"

#include <dlfcn.h>
#include <ringside/sample_map.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <set>

#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside {
namespace {

constexpr std::size_t kLongestVariable = 200;
constexpr std::array<std::string_view, 3> kTuningPrefixes{"NCCL_", "FI_", "CUDA_"};
// A name with one of these as a part is a secret or a path, or tells ranks, hosts or runs apart.
constexpr std::array<std::string_view, 21> kPartsLeftOut{
    "HOME", "PATH",        "TOKEN",   "SECRET", "PASSWORD", "PASSWD", "KEY",
    "AUTH", "CREDENTIALS", "VISIBLE", "HOSTID", "ID",       "UUID",   "RANK",
    "DUMP", "DIRECTORY",   "DIR",     "LOG",    "ADDR",     "CACHE",  "FILE"};

bool is_for_tuning(std::string_view name) {
  if (std::ranges::none_of(kTuningPrefixes,
                           [name](std::string_view prefix) { return name.starts_with(prefix); }))
    return false;
  // libfabric's registration cache is much tuned.
  if (name.starts_with("FI_MR_CACHE_")) return true;
  while (!name.empty())
    if (std::ranges::count(kPartsLeftOut, take_until("_", name)) > 0) return false;
  return true;
}

std::string nccl_version(const void* of_nccl) {
  Dl_info place{};
  void* nccl = dladdr(of_nccl, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!nccl) return "";
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(nccl, "ncclGetVersion"));
  int code = 0;
  const bool is_known = get_version && get_version(&code) == 0;
  dlclose(nccl);
  if (!is_known) return "";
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
  const auto add = [&text](std::string_view name, std::string_view value) {
    const std::string line =
        printable(std::string(name) + "=" + std::string(value.substr(0, kLongestVariable))) + "\n";
    if (!value.empty() && text.size() + line.size() < sizeof(ringside_environment)) text += line;
  };
  utsname system{};
  uname(&system);
  add("NCCL version", nccl_version(of_nccl));
  add("driver version", driver_version());
  add("kernel", system.release);
  add("CPU model", value_after("model name", kernel_text("/proc/cpuinfo")));
  std::set<std::string_view> in_order;
  for (char** variable = environ; variable && *variable; ++variable) in_order.insert(*variable);
  for (std::string_view variable : in_order)
    if (const std::string_view name = take_until("=", variable); is_for_tuning(name)) add(name, variable);
  return text;
}

}  // namespace ringside
