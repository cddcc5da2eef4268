// The names that this process has learned from NCCL and libfabric.
#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "common/model/names.h"

namespace ringside {

namespace detail {
// What the string at an address was last time: the address, then kConstant or not, then the id.
constexpr std::uint64_t kConstant = 1 << 7;
static_assert(kMaxNames <= kConstant);
[[gnu::visibility("hidden")]] extern std::array<std::atomic<std::uint64_t>, 509> names_by_address;
inline std::atomic<std::uint64_t>& entry_for(std::uintptr_t address) {
  return names_by_address[static_cast<std::uint32_t>(address) % names_by_address.size()];
}
Name intern_by_text(const char* text);
}  // namespace detail

// Takes no lock and allocates nothing. Text is cut at 39 bytes; kOther once the table is full.
inline Name intern(const char* text) {
  const auto address = reinterpret_cast<std::uintptr_t>(text);
  const std::uint64_t id =
      detail::entry_for(address).load(std::memory_order_acquire) ^ (address << 8 | detail::kConstant);
  return id < kMaxNames ? static_cast<Name>(id) : detail::intern_by_text(text);
}

// Strings in the read-only memory of the library that holds `variable` need not be read twice. Call
// this whenever that library may have been loaded anew, while it makes no callbacks.
void trust_constants_beside(const void* variable);

std::string_view text_of(Name name);
// From Name::kFirstLearned on.
std::vector<std::string> learned_names();

}  // namespace ringside
