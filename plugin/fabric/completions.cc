// The calls that read a completion queue.
#include <rdma/fi_errno.h>

#include "plugin/capture/recorder.h"
#include "plugin/fabric/objects.h"

namespace ringside::fabric {
namespace {

std::uint8_t flags_of_completion(std::uint64_t flags) {
  const auto bit = [flags](std::uint64_t any, std::uint8_t ours) { return flags & any ? ours : 0; };
  return fabric_flag::kSized | bit(FI_SEND | FI_READ | FI_WRITE, fabric_flag::kTransmitted) |
         bit(FI_RECV, fabric_flag::kReceived) | bit(FI_REMOTE_WRITE, fabric_flag::kWrittenByPeer) |
         bit(FI_MULTI_RECV, fabric_flag::kReleased);
}

[[gnu::always_inline]] inline auto completion_on(const Queue& queue, const void* context, std::uint64_t bytes,
                                                 int error = 0) {
  return [&queue, context, bytes, error](FabricRecord& completion) {
    completion.context = reinterpret_cast<std::uintptr_t>(context);
    completion.bytes = bytes;
    completion.domain = queue.domain->id;
    completion.queue = queue.id;
    completion.retries = 0;
    completion.link_mbps = queue.domain->link_mbps;
    completion.error = static_cast<std::uint16_t>(error);
    completion.nic = queue.domain->nic;
  };
}

std::uint64_t payload_of(const fi_cq_msg_entry& entry, bool serves_nccl) {
  constexpr std::uint64_t kEager = FI_RECV | FI_REMOTE_CQ_DATA;
  const bool is_eager = (entry.flags & (kEager | FI_TAGGED | FI_REMOTE_WRITE)) == kEager;
  return serves_nccl && is_eager && entry.len >= kEagerHeaderBytes ? entry.len - kEagerHeaderBytes
                                                                   : entry.len;
}

// Every format begins as the one before it does.
[[gnu::always_inline]] inline void record_completions(Recorder recorder, const Queue& queue,
                                                      const std::byte* entries, std::size_t count,
                                                      bool serves_nccl) {
  const Ticks now = read_ticks();
  for (; count > 0; --count, entries += queue.entry_bytes) {
    const auto* entry = reinterpret_cast<const fi_cq_msg_entry*>(entries);
    if (queue.entry_bytes < sizeof *entry)
      recorder.complete_on_fabric(
          now, 0, completion_on(queue, reinterpret_cast<const fi_cq_entry*>(entries)->op_context, 0));
    else if (!(entry->flags & FI_ATOMIC))
      recorder.complete_on_fabric(now, flags_of_completion(entry->flags),
                                  completion_on(queue, entry->op_context, payload_of(*entry, serves_nccl)));
  }
}

template <auto Entry, typename... Rest>
ssize_t read_queue(fid_cq* object, void* entries, Rest... rest) {
  const auto& queue = state_of<Queue>(object->fid);
  const DataCall own;
  const ssize_t count = (queue.ops.theirs().*Entry)(object, entries, rest...);
  if (count > 0 && own.thread)
    record_completions({*own.capture, *own.thread}, queue, static_cast<const std::byte*>(entries), count,
                       own.thread->serves_nccl);
  return count;
}

ssize_t read_error(fid_cq* object, fi_cq_err_entry* entry, std::uint64_t flags) {
  const auto& queue = state_of<Queue>(object->fid);
  const DataCall own;
  const ssize_t count = queue.ops.theirs().readerr(object, entry, flags);
  // FI_ENOMSG is how a peek says that nothing has come.
  if (count <= 0 || !own.thread || (flags & FI_PEEK) || entry->err == FI_ENOMSG) return count;
  const auto failure =
      completion_on(queue, entry->op_context, entry->len, entry->err == 0 ? FI_EOTHER : std::abs(entry->err));
  Recorder(*own.capture, *own.thread)
      .complete_on_fabric(read_ticks(), flags_of_completion(entry->flags), failure);
  return count;
}

}  // namespace

void hook_completions(Queue& queue) {
  queue.ops.apply(queue.object->ops, offsetof(fi_ops_cq, strerror) + sizeof(void*), [](fi_ops_cq& ops) {
    replace(ops.read, read_queue<&fi_ops_cq::read>);
    replace(ops.readfrom, read_queue<&fi_ops_cq::readfrom>);
    replace(ops.sread, read_queue<&fi_ops_cq::sread>);
    replace(ops.sreadfrom, read_queue<&fi_ops_cq::sreadfrom>);
    replace(ops.readerr, read_error);
  });
}

}  // namespace ringside::fabric
