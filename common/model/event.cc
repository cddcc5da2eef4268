#include "common/model/event.h"

namespace ringside {
namespace {

template <typename Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

std::string_view category_of(Kind kind) {
  static const std::initializer_list<std::string_view> kCategories{
      "coll",      "p2p", "proxy_op", "proxy_step",   "kernel",      "fabric",
      "p2p_group", "api", "api",      "group",        "launch",      "proxy_ctrl",
      "net",       "net", "net",      "kernel_phase", "copy_engine", "copy_engine"};
  return pick(kind, kCategories);
}

std::string_view text_of(Source source) {
  return pick(source, {"enqueue_only", "proxy", "gpu", "gpu_polled", "fabric", "cupti"});
}

std::string_view text_of(Wait wait) { return pick(wait, {"gpu", "credit", "wire", "flush", "queue"}); }

}  // namespace ringside
