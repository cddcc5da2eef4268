// The calls that post a send, a receive, a read or a write.
#include <rdma/fi_errno.h>

#include <tuple>

#include "plugin/capture/recorder.h"
#include "plugin/fabric/objects.h"
#include "plugin/fabric/ties.h"

namespace ringside::fabric {
namespace {

struct Request {
  std::uint64_t bytes = 0, flags = 0;
  const void* context = nullptr;
  bool is_inject = false, looks_eager = false;
};

std::uint64_t bytes_in(const iovec* pieces, std::size_t count) {
  std::uint64_t bytes = 0;
  for (std::size_t index = 0; pieces && index < count; ++index) bytes += pieces[index].iov_len;
  return bytes;
}

template <typename Message>
Request read_message(const Message& message, std::uint64_t flags) {
  const bool has_header =
      message.msg_iov && message.iov_count == 2 && message.msg_iov[0].iov_len == kEagerHeaderBytes;
  return {.bytes = bytes_in(message.msg_iov, message.iov_count),
          .flags = flags,
          .context = message.context,
          .looks_eager = has_header && (flags & FI_REMOTE_CQ_DATA)};
}

// A call has one of three forms. Its context comes last, but for an inject, which has none.
template <typename First, typename... Rest>
Request read_request(std::uint64_t default_flags, First first, Rest... rest) {
  const std::tuple others(rest...);
  const auto last = std::get<sizeof...(Rest) - 1>(others);
  if constexpr (requires { first->msg_iov; })
    return first ? read_message(*first, last) : Request{};
  else if constexpr (std::is_same_v<First, const iovec*>)
    return {bytes_in(first, std::get<1>(others)), default_flags, last};
  else if constexpr (std::is_pointer_v<decltype(last)>)
    return {std::get<0>(others), default_flags, last};
  else
    return {.bytes = std::get<0>(others), .is_inject = true};
}

[[gnu::always_inline]] inline void record_post(Capture& capture, ThreadState& thread,
                                               const Endpoint& endpoint, Side& side, FabricCall call,
                                               const Request& request, Ticks began, ssize_t result) {
  const auto context = reinterpret_cast<std::uintptr_t>(request.context);
  const Domain& domain = *endpoint.domain;
  if (result == -FI_EAGAIN) {
    if (thread.serves_nccl) note_refusal({0, context, request.bytes, domain.id, call});
    return void(side.refusals.add(1));
  }
  std::uint16_t overhead = 0;
  if (thread.serves_nccl && call == FabricCall::kSendMsg && request.looks_eager) overhead = kEagerHeaderBytes;
  const bool is_control = thread.serves_nccl && !carries_payload(context, call);
  if (is_control) overhead = std::min<std::uint64_t>(request.bytes, UINT16_MAX);
  const bool reports = !request.is_inject && (!side.selective || (request.flags & FI_COMPLETION));
  const std::uint32_t queue = endpoint.is_shared_receiver ? kAnyQueue
                              : side.queue                ? side.queue->id
                                                          : kNoQueue;
  const std::uint32_t retries =
      side.refusals.get() == 0 ? 0 : side.refusals.ordered().exchange(0, std::memory_order_relaxed);
  const auto fill = [&](FabricRecord& post) {
    post.context = context;
    post.bytes = request.bytes;
    post.domain = domain.id;
    post.queue = reports && result == 0 ? queue : kNoQueue;
    post.retries = retries;
    post.link_mbps = domain.link_mbps;
    post.error = static_cast<std::uint16_t>(-result);
    post.nic = domain.nic;
    post.call = call;
    post.overhead = overhead;
  };
  const bool takes_many = is_receive(call) && (request.flags & FI_MULTI_RECV);
  const Handle handle =
      Recorder(capture, thread).post_on_fabric(began, endpoint.id, takes_many ? fabric_flag::kMany : 0, fill);
  if (thread.serves_nccl && !is_control && result == 0)
    note_post({handle, context, request.bytes - overhead, domain.id, call});
}

template <auto Table, auto Entry, FabricCall Call, typename... Arguments>
ssize_t post(fid_ep* object, Arguments... arguments) {
  auto& endpoint = state_of<Endpoint>(object->fid);
  const auto call = (endpoint.*Table).theirs().*Entry;
  Side& side = is_receive(Call) ? endpoint.receive : endpoint.transmit;
  // Before the call, after which another thread may see it complete and reuse its memory.
  const Request request = read_request(side.default_flags, arguments...);
  const DataCall own;
  // A peek, or a discard, moves no data.
  if (!own.thread || (is_receive(Call) && (request.flags & (FI_PEEK | FI_DISCARD))))
    return call(object, arguments...);
  const Ticks began = read_ticks();
  const ssize_t result = call(object, arguments...);
  record_post(*own.capture, *own.thread, endpoint, side, Call, request, began, result);
  return result;
}

constexpr FabricCall nth_after(FabricCall first, int count) {
  return static_cast<FabricCall>(static_cast<int>(first) + count);
}

// Messages and tagged messages have the same nine calls.
template <auto Table, FabricCall FirstReceive, FabricCall FirstSend, typename Ops>
void hook_messages(Ops& ops) {
  replace(ops.recv, post<Table, &Ops::recv, FirstReceive>);
  replace(ops.recvv, post<Table, &Ops::recvv, nth_after(FirstReceive, 1)>);
  replace(ops.recvmsg, post<Table, &Ops::recvmsg, nth_after(FirstReceive, 2)>);
  replace(ops.send, post<Table, &Ops::send, FirstSend>);
  replace(ops.sendv, post<Table, &Ops::sendv, nth_after(FirstSend, 1)>);
  replace(ops.sendmsg, post<Table, &Ops::sendmsg, nth_after(FirstSend, 2)>);
  replace(ops.senddata, post<Table, &Ops::senddata, nth_after(FirstSend, 3)>);
  replace(ops.inject, post<Table, &Ops::inject, nth_after(FirstSend, 4)>);
  replace(ops.injectdata, post<Table, &Ops::injectdata, nth_after(FirstSend, 5)>);
}

void hook_rma(fi_ops_rma& ops) {
  using enum FabricCall;
  constexpr auto kTable = &Endpoint::rma;
  replace(ops.read, post<kTable, &fi_ops_rma::read, kRead>);
  replace(ops.readv, post<kTable, &fi_ops_rma::readv, kReadV>);
  replace(ops.readmsg, post<kTable, &fi_ops_rma::readmsg, kReadMsg>);
  replace(ops.write, post<kTable, &fi_ops_rma::write, kWrite>);
  replace(ops.writev, post<kTable, &fi_ops_rma::writev, kWriteV>);
  replace(ops.writemsg, post<kTable, &fi_ops_rma::writemsg, kWriteMsg>);
  replace(ops.writedata, post<kTable, &fi_ops_rma::writedata, kWriteData>);
  replace(ops.inject, post<kTable, &fi_ops_rma::inject, kInjectWrite>);
  replace(ops.injectdata, post<kTable, &fi_ops_rma::injectdata, kInjectWriteData>);
}

}  // namespace

void hook_posts(Endpoint& endpoint) {
  using enum FabricCall;
  fid_ep& object = *endpoint.object;
  endpoint.msg.apply(object.msg, sizeof(fi_ops_msg), hook_messages<&Endpoint::msg, kRecv, kSend, fi_ops_msg>);
  endpoint.tagged.apply(object.tagged, sizeof(fi_ops_tagged),
                        hook_messages<&Endpoint::tagged, kTRecv, kTSend, fi_ops_tagged>);
  endpoint.rma.apply(object.rma, sizeof(fi_ops_rma), hook_rma);
}

}  // namespace ringside::fabric
