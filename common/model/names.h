// NCCL's strings (functions, datatypes, algorithms) as one-byte ids, so that records hold no text.
#pragma once

#include <ringside/sample_map.h>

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

// Empty for the others, whose text is in the table of the process, file or job that learned them.
std::string_view known_text(Name name);

// The name at `code` places after `first`, or kUnknown if that is past `last`.
constexpr Name name_from_code(unsigned code, Name first, Name last) {
  const unsigned id = static_cast<unsigned>(first) + code;
  return id <= static_cast<unsigned>(last) ? static_cast<Name>(id) : Name::kUnknown;
}

constexpr bool is_p2p(Name function) { return function == Name::kSend || function == Name::kRecv; }

constexpr bool is_tree(Name algorithm) { return algorithm == Name::kTree || algorithm == Name::kNvlsTree; }

// Whether every rank starts by sending its own data, and none ends before all have begun.
constexpr bool involves_all(Name function) {
  return function == Name::kAllReduce || function == Name::kAllGather || function == Name::kReduceScatter;
}

// 0 if the datatype is not known.
unsigned element_bytes(Name datatype);

}  // namespace ringside
