#include "common/base/event_set.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace ringside {
namespace {

using namespace events;

struct NamedKind {
  std::string_view name;
  EventSet bit;
  EventSet ancestors;
};

constexpr EventSet kTasks = kColl | kP2p;
constexpr std::array<NamedKind, 14> kKinds{{
    {"coll", kColl, 0},
    {"p2p", kP2p, 0},
    {"proxy_op", kProxyOp, kTasks},
    {"proxy_step", kProxyStep, kProxyOp | kTasks},
    {"kernel", kKernel, 0},
    {"kernel_phase", kKernelPhase, kKernel | kColl},
    {"proxy_ctrl", kProxyCtrl, 0},
    {"net", kNet, kProxyStep | kProxyOp | kTasks},
    {"api", kApi, kTasks},
    {"group", kGroup, kTasks},
    {"launch", kLaunch, kTasks},
    {"copy_engine", kCopyEngine, kColl},
    {"cupti", kCupti, kTasks},
    {"cupti_all", kCuptiAll, kCupti | kTasks},
}};
// CUPTI keeps other tools out, so it must be asked for by name.
constexpr EventSet kAll = kCupti - 1;

std::string bare(std::string_view name) {
  std::string result = lower_case(name);
  std::erase_if(result, [](char letter) { return letter == '_' || letter == '-'; });
  return result;
}

std::optional<EventSet> parse_kind(std::string_view word) {
  const std::string name = bare(word);
  if (name == "all") return kAll;
  if (name == "none" || word.empty()) return 0;
  for (const NamedKind& kind : kKinds)
    if (bare(kind.name) == name) return kind.bit;
  return std::nullopt;
}

}  // namespace

EventSet with_ancestors(EventSet set) {
  for (const NamedKind& kind : kKinds)
    if (set & kind.bit) set |= kind.ancestors;
  return set;
}

std::optional<EventSet> parse_event_set(std::string_view text) {
  EventSet set = 0;
  while (!text.empty()) {
    const auto kind = parse_kind(take_until(",; \t\r\n", text));
    if (!kind) return std::nullopt;
    set |= *kind;
  }
  return set;
}

std::string event_set_text(EventSet set) {
  std::string text;
  for (const NamedKind& kind : kKinds)
    if (set & kind.bit) text.append(text.empty() ? "" : ",").append(kind.name);
  return text;
}

std::string event_set_syntax() { return "all, none, or any of " + event_set_text(kAll | kFromCupti); }

}  // namespace ringside
