#include "common/model/names.h"

#include <array>

namespace ringside {
namespace {

constexpr auto kKnown = std::to_array<std::string_view>({
    // clang-format off
    "", "Unknown", "other",
    "Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "SendRecv", "Send", "Recv",
    "AlltoAll", "Scatter", "Gather",
    "TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT",
    "LL", "LL128", "SIMPLE",
    "ncclInt8", "ncclUint8", "ncclInt32", "ncclUint32", "ncclInt64", "ncclUint64", "ncclFloat16",
    "ncclFloat32", "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2",
    "Idle", "Active", "Sleep", "Wakeup", "Append", "AppendEnd",
    // clang-format on
});
static_assert(kKnown.size() == static_cast<unsigned>(Name::kFirstLearned));

}  // namespace

std::string_view known_text(Name name) {
  return name < Name::kFirstLearned ? kKnown[static_cast<unsigned>(name)] : "";
}

unsigned element_bytes(Name datatype) {
  using enum Name;
  switch (datatype) {
    case kInt8:
    case kUint8:
    case kFloat8e4m3:
    case kFloat8e5m2: return 1;
    case kFloat16:
    case kBfloat16: return 2;
    case kInt32:
    case kUint32:
    case kFloat32: return 4;
    case kInt64:
    case kUint64:
    case kFloat64: return 8;
    default: return 0;
  }
}

}  // namespace ringside
