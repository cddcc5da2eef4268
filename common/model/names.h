// NCCL's strings (functions, datatypes, algorithms) as one-byte ids, so that records hold no text.
#pragma once

#include <ringside/sample_map.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace ringside {

// Those listed are there from the start. Their ids are in maps, so add only before kFirstLearned. Within each
// run, the order is that of ABI v1's codes.
// clang-format off
enum class Name : std::uint8_t {
  kNone, kUnknown, kOther,
  kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce, kSendRecv, kSend, kRecv,
  kAllToAll, kScatter, kGather,
  kTree, kRing, kCollnetDirect, kCollnetChain, kNvls, kNvlsTree, kPat,
  kLL, kLL128, kSimple,
  kInt8, kUint8, kInt32, kUint32, kInt64, kUint64, kFloat16, kFloat32, kFloat64, kBfloat16, kFloat8e4m3,
  kFloat8e5m2,
  kIdle, kActive, kSleep, kWakeup, kAppend, kAppendEnd,
  kFirstLearned,
};
// clang-format on

constexpr unsigned kMaxNames = RINGSIDE_MAP_NAMES;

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

// The name at `code` places after `first`, or kUnknown if that is past `last`.
constexpr Name name_from_code(unsigned code, Name first, Name last) {
  const unsigned id = static_cast<unsigned>(first) + code;
  return id <= static_cast<unsigned>(last) ? static_cast<Name>(id) : Name::kUnknown;
}

// Whether every rank starts by sending its own data, and none ends before all have begun.
constexpr bool involves_all(Name function) {
  return function == Name::kAllReduce || function == Name::kAllGather || function == Name::kReduceScatter;
}

// 0 if the datatype is not known.
unsigned element_bytes(Name datatype);

}  // namespace ringside
