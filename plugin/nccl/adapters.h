// Reads each version's descriptors into the recorder's terms. What differs by version stops here.
#pragma once

#include <bit>

#include "plugin/base/interned_names.h"
#include "plugin/capture/steps.h"
#include "plugin/nccl/abi_offsets.h"

namespace ringside::nccl {

inline Handle to_handle(const void* pointer) { return reinterpret_cast<Handle>(pointer); }
inline void* to_pointer(Handle value) { return reinterpret_cast<void*>(value); }

template <typename Body, int V>
const Body& body(const Header<V>& header) {
  return *reinterpret_cast<const Body*>(reinterpret_cast<const std::byte*>(&header) + kBodyOffset);
}

// 0 for a type that this version does not have.
template <int V>
std::uint64_t type_of(const Header<V>& header) {
  return header.type > types_of_version(V) ? 0 : header.type;
}

// v1 has codes where later versions have strings.
inline Name name_of(const char* text, Name /*first*/, Name /*last*/) { return intern(text); }
inline Name name_of(std::uint8_t code, Name first, Name last) { return name_from_code(code, first, last); }

// What calls and tasks of every kind have in common.
template <typename Body, int V>
TaskStart read_task(const Header<V>& header) {
  const auto& from = body<Body>(header);
  TaskStart to;
  to.task.parent = to_handle(header.parent);
  to.task.count = from.count;
  to.task.function = name_of(from.function, Name::kBroadcast, Name::kRecv);
  to.task.datatype = name_of(from.datatype, Name::kInt8, Name::kFloat8e5m2);
  // uint8 is the one valid type that NCCL has no name for.
  if (V > 1 && to.task.datatype == Name::kUnknown) to.task.datatype = Name::kUint8;
  to.task.peer = -1;
  if constexpr (requires { from.root; }) to.task.peer = from.root;
  if constexpr (requires { from.peer; }) to.task.peer = from.peer;
  if constexpr (requires { from.seq; }) to.task.seq = from.seq;
  if constexpr (requires { from.channels; }) to.channels = from.channels;
  if constexpr (requires { from.algorithm; }) {
    to.task.algorithm = name_of(from.algorithm, Name::kTree, Name::kPat);
    to.task.protocol = name_of(from.protocol, Name::kLL, Name::kSimple);
  }
  if constexpr (V < 5)
    to.plan = to.task.parent;
  else if constexpr (requires { from.group; })
    to.plan = to_handle(from.group);
  if constexpr (V >= 7 && requires { from.user_tag; }) to.extras.user_tag = from.user_tag;
  if constexpr (V >= 7 && requires { from.kernel_variant; }) {
    to.extras.label = intern(from.kernel_variant);
    to.extras.symmetric = from.symmetric;
  }
  if constexpr (requires { from.sync_strategy; }) to.extras.label = intern(from.sync_strategy);
  return to;
}

template <typename Body, int V>
Handle start_task(Recorder& recorder, CommId comm, const Header<V>& header, std::uint8_t flags) {
  if constexpr (requires(Body from) { from.comm_hash; })
    recorder.identify(comm, {body<Body>(header).comm_hash, header.rank});
  TaskStart start = read_task<Body>(header);
  start.flags = flags;
  return recorder.start_task(comm, start);
}

template <typename Body, int V>
Handle start_call(Recorder& recorder, CommId comm, const Header<V>& header, std::uint8_t flags) {
  TaskStart call = read_task<Body>(header);
  call.flags = flags;
  return recorder.start_call(comm, call, body<Body>(header).captured);
}

inline CommId comm_of(const Capture& capture, Handle context) {
  return capture.owns(context, HandleType::kContext) ? clue::comm_id_in(context) : 0;
}

// Under PXN the context and the parent are another process's. Pids can be equal across namespaces, so the
// context tells too, except on NCCL 2.23, where one serves a whole batch.
template <int V>
bool is_foreign(const Capture& capture, Handle context, const ProxyOp& op) {
  return op.pid != capture.pid || (V > 1 && handle::is_anyones(context, HandleType::kContext) &&
                                   !capture.owns(context, HandleType::kContext));
}

template <int V>
Handle start_op(Recorder& recorder, const Capture& capture, Handle context, const Header<V>& header) {
  const auto& op = body<ProxyOp>(header);
  const bool foreign = is_foreign<V>(capture, context, op);
  const std::uint8_t flags = (op.is_send ? record_flag::kSend : 0) | (foreign ? record_flag::kForeign : 0) |
                             (V < 4 ? record_flag::kBegunAtStart : 0);
  const CommId comm = foreign ? std::bit_cast<CommId>(clue::comm_in(context)) : comm_of(capture, context);
  return recorder.start_op(comm, {to_handle(header.parent), header.rank, op.peer, op.steps, op.pid},
                           op.channel, flags);
}

// The payload of an unknown id may not even be readable.
inline DetailStart read_net(Handle step, const NetPlugin& net) {
  if (net.id == kNetIbId && net.data) {
    const auto& ib = *static_cast<const NetIb*>(net.data);
    if (ib.type == kNetPayloadType)
      return {step, {static_cast<std::int64_t>(ib.length), ib.device, ib.queue_pair}, Kind::kNetIb};
  }
  if (net.id == kNetSocketId && net.data) {
    const auto& socket = *static_cast<const NetSocket*>(net.data);
    if (socket.type == kNetPayloadType)
      return {step, {static_cast<std::int64_t>(socket.length), socket.fd}, Kind::kNetSocket};
  }
  return {step, {net.id}, Kind::kNetOther};
}

template <bool Quick, int V>
[[gnu::always_inline]] inline Handle start_kernel(Recorder recorder, const Capture& capture, CommId comm,
                                                  const Header<V>& header) {
  // If someone else switched these on in mid-job, their stamps belong to other operations.
  if (!capture.wants(events::kKernel)) [[unlikely]]
    return 0;
  const auto& kernel = body<KernelCh>(header);
  return recorder.start_kernel<Quick>(comm, to_handle(header.parent), kernel.channel,
                                      V < 4 ? 0 : kernel.stamp, V < 4 ? record_flag::kNoStamps : 0);
}

// The kinds that are off by default.
template <int V>
[[gnu::noinline]] Handle start_optional(Recorder recorder, Capture& capture, CommId comm,
                                        const Header<V>& header) {
  const Handle parent = to_handle(header.parent);

  switch (type_of(header)) {
    case kKernelCh: return start_kernel<false>(recorder, capture, comm, header);
    case kProxyCtrl: return recorder.start_proxy_ctrl(comm);
    case kNetPlugin: {
      if (!capture.wants(events::kNet)) return 0;
      const Handle op = find_step(capture, parent) ? capture.slots[slot_of(parent)].handle.get() : 0;
      return recorder.start_detail(comm, events::kNet, read_net(op, body<NetPlugin>(header)));
    }
    case kKernelLaunch: return recorder.start_detail(comm, events::kLaunch, {parent, {}, Kind::kLaunch});
    case kCeColl: return start_task<CeColl>(recorder, comm, header, record_flag::kCopyEngine);
    case kCeSync: {
      const auto& sync = body<CeSync>(header);
      return recorder.start_detail(comm, events::kCopyEngine,
                                   {parent, {sync.ranks, sync.is_complete != 0}, Kind::kCopySync});
    }
    case kCeBatch: {
      const auto& batch = body<CeBatch>(header);
      return recorder.start_detail(
          comm, events::kCopyEngine,
          {parent, {static_cast<std::int64_t>(batch.bytes), batch.operations}, Kind::kCopyBatch});
    }
    case kKernelPhase: {
      const auto& phase = body<KernelPhase>(header);
      return recorder.start_detail(
          comm, events::kKernelPhase,
          {parent, {static_cast<std::int64_t>(phase.stamp)}, Kind::kKernelPhase, intern(phase.name)},
          phase.channel);
    }
    default: return 0;
  }
}

template <int V>
Handle record_start(Capture& capture, Handle context, const Header<V>& header, void** handle) {
  ThreadState* thread = current_thread(capture);
  if (!thread) return 0;
  Recorder recorder(capture, *thread);
  const CommId comm = comm_of(capture, context);
  switch (type_of(header)) {
    case kGroup: return recorder.start_plan(comm);
    case kColl: return start_task<Coll<V>>(recorder, comm, header, 0);
    case kP2p:
      if (V == 6 && body<P2p<V>>(header).peer == header.rank) capture.gpu_timing.note_send_to_self(comm);
      return start_task<P2p<V>>(recorder, comm, header, record_flag::kP2p);
    case kProxyOp: return start_op(recorder, capture, context, header);
    case kGroupApi:
      if (body<GroupApi>(header).captured) [[unlikely]] {
        capture.gpu_timing.ask_to_end(GpuTimingState::kGraphs);
        if (capture.gpu_timing.is_due()) capture.gpu_timing.end(handle);
      }
      return recorder.start_api_group(comm, body<GroupApi>(header).captured, body<GroupApi>(header).depth);
    case kCollApi: return start_call<CollApi>(recorder, comm, header, 0);
    case kP2pApi: return start_call<P2pApi>(recorder, comm, header, record_flag::kP2p);
    default: return start_optional(recorder, capture, comm, header);
  }
}

// Everything but a proxy step.
template <int V>
[[gnu::noinline, gnu::flatten]] Result start_event(Capture& capture, Handle context, const Header<V>& header,
                                                   void** handle) noexcept {
  *handle = to_pointer(record_start(capture, context, header, handle));
  return kSuccess;
}

}  // namespace ringside::nccl
