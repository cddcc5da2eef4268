#include "plugin/trace/slice_text.h"

#include "common/base/text.h"
#include "common/model/bandwidth.h"
#include "plugin/capture/handle.h"
#include "plugin/trace/metadata.h"

namespace ringside {
namespace {

[[gnu::always_inline]] inline void flag_args(JsonCursor& out, const Event& event) {
  if (!(event.flags & ~flag::kSend)) [[likely]]
    return;
  for (const auto& [flag, name] : kFlagNames)
    if (event.has(flag)) out(",\"", name, "\":true");
  if (event.has(flag::kUnfinished) && event.waiting_for != kUnknownWait)
    out(",\"waiting_for\":\"", text_of(event.waiting_for), "\"");
}

void wait_args(JsonCursor& out, const Event& event) {
  for (unsigned wait = 0; wait < kTimedWaits; ++wait)
    if (event.waits[wait] > 0)
      out(",\"wait_", text_of(static_cast<Wait>(wait)), "_us\":", Micros{event.waits[wait]});
}

void bandwidth_args(JsonCursor& out, const Bandwidth& bandwidth) {
  if (bandwidth.algorithm) out(",\"algbw_gbs\":", *bandwidth.algorithm);
  if (bandwidth.bus) out(",\"busbw_gbs\":", *bandwidth.bus);
}

[[gnu::always_inline]] inline void lineage_args(JsonCursor& out, const Event& event) {
  if (event.function != Name::kNone && event.kind != Kind::kP2pGroup) out(",\"seq\":", event.seq);
  if (event.task != 0) out(",\"task\":", event.task & handle::kIdMask);
}

void group_args(JsonCursor& out, const Event& event) {
  const std::uint64_t sent = event.group.sent_bytes, received = event.bytes - sent;
  out(",\"sends\":", event.group.sends, ",\"receives\":", event.group.receives, ",\"sent_bytes\":", sent,
      ",\"received_bytes\":", received, ",\"duration_source\":\"", text_of(event.source), "\"");
  const auto rate =
      bandwidth_of(text_of(Name::kSend), std::max(sent, received), 0, event.duration(), event.flags);
  bandwidth_args(out, {rate.algorithm, std::nullopt});
}

}  // namespace

std::string_view SliceText::escaped(Name name) {
  std::string& quoted = escaped_[static_cast<unsigned>(name) % kMaxNames];
  if (quoted.empty()) quoted = json_string(text_of(name));
  return std::string_view(quoted).substr(1, quoted.size() - 2);
}

void SliceText::named_arg(JsonCursor& out, std::string_view key, Name value) {
  if (value != Name::kNone) out(",\"", key, "\":\"", escaped(value), "\"");
}

JsonCursor SliceText::name(JsonCursor out, const Event& event) {
  const bool sends = event.has(flag::kSend);
  using enum Kind;
  switch (event.kind) {
    case kProxyStep: return sends ? out("send step") : out("recv step");
    case kProxyOp: return sends ? out("send to ", event.peer) : out("recv from ", event.peer);
    case kColl:
    case kP2p:
    case kP2pGroup: return out(escaped(event.function));
    case kKernel: return out("kernel");
    case kFabric: return out(escaped(event.label));
    case kGroupApi: return out("ncclGroup");
    case kCallApi: return out("nccl", escaped(event.label));
    case kPlan: return out("plan");
    case kLaunch: return out("launch");
    case kNetIb: return out("IB request");
    case kNetSocket: return out("socket request");
    case kNetOther: return out("net request");
    case kCopySync: return out("sync");
    case kCopyBatch: return out("batch");
    case kProxyCtrl:
    case kKernelPhase: return out(escaped(event.label == Name::kNone ? Name::kUnknown : event.label));
  }
  return out;
}

JsonCursor SliceText::args(JsonCursor out, const Event& event, const Communicator& comm,
                           std::string_view comm_hex) {
  if (event.kind != Kind::kProxyStep || event.has(flag::kUnfinished)) [[unlikely]] {
    JsonCursor in_memory = out;  // so that a step's can stay in a register
    all_args(in_memory, event, comm, comm_hex);
    return in_memory;
  }
  // Steps are most of a file, so they leave the rest to their operation.
  out("\"bytes\":", event.bytes, ",\"step\":", event.transfer.step, ",\"peer\":", event.peer,
      ",\"channel\":", event.channel);
  lineage_args(out, event);
  flag_args(out, event);
  return out;
}

void SliceText::all_args(JsonCursor& out, const Event& event, const Communicator& comm,
                         std::string_view comm_hex) {
  if (event.kind == Kind::kFabric) return fabric_args(out, event, comm_hex);
  out("\"comm\":\"", comm_hex, "\",\"rank\":", event.rank);
  lineage_args(out, event);
  if (event.replay != 0) out(",\"replay\":", event.replay);
  if (event.channel >= 0) out(",\"channel\":", event.channel);
  if (event.peer >= 0)
    out(event.kind == Kind::kColl ? std::string_view(",\"root\":") : ",\"peer\":", event.peer);
  if (!is_task(event.kind) && event.kind != Kind::kP2pGroup) named_arg(out, "function", event.function);

  if (is_task(event.kind)) {
    task_args(out, event, comm);
  } else if (event.kind == Kind::kProxyStep) {
    out(",\"bytes\":", event.bytes, ",\"step\":", event.transfer.step);
  } else if (event.kind == Kind::kProxyOp) {
    out(",\"bytes\":", event.bytes, ",\"steps\":", event.transfer.step,
        ",\"queued_us\":", Micros{event.transfer.queued});
    if (event.has(flag::kForeign)) out(",\"for_pid\":", event.transfer.pid);
    wait_args(out, event);
  } else if (event.kind == Kind::kP2pGroup) {
    group_args(out, event);
  } else {
    detail_args(out, event);
  }
  flag_args(out, event);
}

void SliceText::task_args(JsonCursor& out, const Event& event, const Communicator& comm) {
  const TaskFacts& facts = event.task_facts;
  out(",\"bytes\":", event.bytes, ",\"duration_source\":\"", text_of(event.source), "\"");
  named_arg(out, "datatype", facts.datatype);
  named_arg(out, "algorithm", facts.algorithm);
  named_arg(out, "protocol", facts.protocol);
  named_arg(out, event.has(flag::kCopyEngine) ? "sync_strategy" : "kernel_variant", event.label);
  if (facts.channels != 0) out(",\"channels\":", facts.channels);
  if (facts.user_tag != 0) out(",\"user_tag\":", facts.user_tag);
  out(",\"training_step\":", facts.training_step);
  if (event.source == Source::kEnqueueOnly) return;
  bandwidth_args(
      out, bandwidth_of(text_of(event.function), event.bytes, comm.ranks, event.duration(), event.flags));
  out(",\"queued_us\":", Micros{std::max<Nanos>(event.start - event.origin, 0)});
  if (facts.data_ready != 0)
    out(",\"data_ready_us\":", Micros{std::max<Nanos>(facts.data_ready - event.start, 0)});
  wait_args(out, event);
}

void SliceText::fabric_args(JsonCursor& out, const Event& event, std::string_view comm_hex) {
  const FabricFacts& facts = event.fabric;
  out("\"bytes\":", event.bytes, ",\"direction\":\"",
      std::string_view(event.has(flag::kSend) ? "send" : "recv"), "\",\"duration_source\":\"",
      text_of(event.source), "\",\"nic\":\"", escaped(facts.nic), "\"");
  if (facts.link_mbps != 0) out(",\"link_mbps\":", facts.link_mbps);
  if (facts.endpoint != 0) out(",\"endpoint\":", facts.endpoint);
  if (facts.posted_bytes > event.bytes) out(",\"posted_bytes\":", facts.posted_bytes);
  if (facts.retries != 0) out(",\"retries\":", facts.retries);
  // libfabric's own codes, from 256, follow the system's.
  if (facts.error != 0) out(",\"error\":", facts.error);
  if (facts.error != 0 && facts.error < 256) out(",\"error_text\":", json_string(error_text(facts.error)));
  if (facts.step >= 0) {
    out(",\"comm\":\"", comm_hex, "\",\"rank\":", event.rank, ",\"peer\":", event.peer,
        ",\"channel\":", event.channel, ",\"step\":", facts.step);
    named_arg(out, "function", event.function);
    lineage_args(out, event);
  }
  flag_args(out, event);
}

void SliceText::detail_args(JsonCursor& out, const Event& event) {
  const auto [first, second, third] = event.values;
  using enum Kind;
  switch (event.kind) {
    case kKernel:
    case kKernelPhase: out(",\"duration_source\":\"", text_of(event.source), "\""); return;
    case kGroupApi: out(",\"depth\":", first, ",\"captured\":", second); return;
    case kCallApi: out(",\"count\":", first, ",\"captured\":", second); return;
    case kProxyCtrl: out(",\"appended\":", second); return;
    case kNetIb:
      out(",\"device\":", second, ",\"queue_pair\":", third);
      if (event.has(flag::kSend)) out(",\"bytes\":", first);  // NCCL leaves it unset on receives
      return;
    case kNetSocket: out(",\"bytes\":", first, ",\"fd\":", second); return;
    case kNetOther: out(",\"plugin_id\":", first); return;
    case kCopySync: out(",\"ranks\":", first, ",\"complete\":", second); return;
    case kCopyBatch: out(",\"bytes\":", first, ",\"operations\":", second); return;
    default: return;
  }
}

}  // namespace ringside
