#include "descriptors.h"

#include <algorithm>
#include <string_view>

namespace driver {
namespace {

std::uint8_t code(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) - names.begin();
}
std::uint8_t function_code(const Task& task) {
  return code(task.function,
              {"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "SendRecv", "Send", "Recv"});
}
std::uint8_t datatype_code(const Task& task) {
  return code(task.datatype,
              {"ncclInt8", "Unknown", "ncclInt32", "ncclUint32", "ncclInt64", "ncclUint64", "ncclFloat16",
               "ncclFloat32", "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"});
}

void fill_p2p(Descriptor& to, int version, const Task& task, std::uint64_t hash, void* group) {
  if (version >= 4) {
    to.at(24, task.function).at(40, task.datatype).at(48, task.count).at(56, task.peer).at(60, task.channels);
    if (version >= 5) to.at(64, group);
    if (version >= 7) to.at(72, task.user_tag);
    return;
  }
  to.at(24, nullptr).at(32, hash).at(64, task.count).at(72, task.peer);
  version == 1 ? to.at(40, function_code(task)).at(56, datatype_code(task))
               : to.at(40, task.function).at(56, task.datatype);
}

void fill_coll(Descriptor& to, int version, const Task& task, std::uint64_t hash, void* group) {
  if (version >= 4) {
    to.at(24, task.seq).at(32, task.function).at(56, task.count).at(64, task.peer).at(72, task.datatype);
    to.at(80, task.channels).at(88, task.algorithm).at(96, task.protocol);
    if (version >= 5) to.at(104, group);
    if (version >= 7) to.at(112, task.variant).at(120, task.variant != nullptr).at(128, task.user_tag);
    return;
  }
  to.at(24, nullptr).at(32, hash).at(40, task.seq).at(72, task.count).at(80, task.peer);
  if (version == 1) {
    to.at(48, function_code(task)).at(84, datatype_code(task)).at(104, task.channels);
    to.at(106, code(task.algorithm,
                    {"TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT"}));
    to.at(107, code(task.protocol, {"LL", "LL128", "SIMPLE"}));
    return;
  }
  const std::size_t channels = version == 2 ? 104 : 96;
  to.at(48, task.function).at(88, task.datatype).at(channels, task.channels);
  to.at(channels + 8, task.algorithm).at(channels + 16, task.protocol);
}

}  // namespace

Descriptor::Descriptor(int version, std::uint64_t type, void* parent, int rank)
    : size_(std::array{120, 128, 120, 104, 112, 112, 136}.at(version - 1)) {
  bytes_.fill(0xab);
  version < 5 ? at(0, static_cast<std::uint8_t>(type)) : at(0, type);
  at(8, parent).at(16, rank);
}

Descriptor task_descriptor(int version, const Task& task, Identity identity, void* parent, void* group) {
  Descriptor to(version, task.is_p2p() ? kP2p : kColl, parent, identity.rank);
  (task.is_p2p() ? fill_p2p : fill_coll)(to, version, task, identity.hash, group);
  return to;
}

Descriptor call_descriptor(int version, const Task& task, void* api_group) {
  Descriptor to(version, task.is_p2p() ? kP2pApi : kCollApi, api_group);
  to.at(24, task.function).at(32, task.count).at(40, task.datatype);
  return task.is_p2p() ? to.at(56, task.captured) : to.at(48, task.peer).at(64, task.captured);
}

Descriptor copy_engine_descriptor(int version, const Task& task, void* call, int rank) {
  Descriptor to(version, kCeColl, call, rank);
  to.at(24, task.seq)
      .at(32, task.function)
      .at(56, task.count)
      .at(64, task.peer)
      .at(72, task.datatype)
      .at(80, "UC");
  return version >= 7 ? to.at(112, task.user_tag) : to;
}

Descriptor op_descriptor(int version, void* task, int rank, int pid, int channel, int peer, int steps,
                         bool sends) {
  Descriptor to(version, kProxyOp, task, rank);
  to.at(24, pid).at(28, static_cast<std::uint8_t>(channel)).at(32, peer).at(36, steps);
  return to.at(40, 4 << 20).at(44, static_cast<int>(sends));
}

Descriptor step_descriptor(int version, void* op, int rank, int step) {
  return Descriptor(version, kProxyStep, op, rank).at(24, step);
}

Descriptor kernel_descriptor(int version, void* task, int channel, std::uint64_t stamp) {
  Descriptor to(version, kKernelCh, task);
  to.at(24, static_cast<std::uint8_t>(channel));
  return version >= 4 ? to.at(32, stamp) : to;
}

}  // namespace driver
