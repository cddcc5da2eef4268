#include "common/base/variables.h"

#include <ringside/sample_map.h>
#include <unistd.h>

#include <array>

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

}  // namespace

Variables Variables::of_this_process() {
  Variables own;
  for (char** variable = environ; variable && *variable; ++variable) own.add(*variable);
  return own;
}

Variables::Variables(std::string_view text) {
  while (!text.empty()) add(take_until({"\0", 1}, text));
}

void Variables::add(std::string_view variable) {
  const std::string_view name = take_until("=", variable);
  values_.emplace(name, variable);
}

std::string_view Variables::first_of(std::initializer_list<const char*> names) const {
  for (const char* name : names)
    if (const auto found = values_.find(name); found != values_.end() && !trimmed(found->second).empty())
      return trimmed(found->second);
  return {};
}

void Variables::add_tuning_to(std::string& lines) const {
  for (const auto& [name, value] : values_)
    if (is_for_tuning(name)) add_setting(name, value, lines);
}

void add_setting(std::string_view name, std::string_view value, std::string& lines) {
  const std::string line =
      printable(std::string(name) + "=" + std::string(value.substr(0, kLongestVariable))) + "\n";
  if (!value.empty() && lines.size() + line.size() < sizeof(ringside_environment)) lines += line;
}

}  // namespace ringside
