// The one table of an event's fields. The writers and readers of traces, maps and sample lines all follow it,
// so a new field needs a row here, code that fills it, and code that uses it. docs/formats.md has their
// meanings.
//
// An event's kind, start, end and flags frame these in every format, and are not in the table.
#pragma once

#include "common/model/field_values.h"

namespace ringside::field {

// A bit for each Kind, and two for forms that a trace writes in less or more detail.
using Kinds = std::uint32_t;
constexpr Kinds bit_of(Kind kind) { return Kinds{1} << static_cast<unsigned>(kind); }

constexpr Kinds kAll = ~Kinds{0};
constexpr Kinds kColl = bit_of(Kind::kColl), kTasks = kColl | bit_of(Kind::kP2p);
constexpr Kinds kOps = bit_of(Kind::kProxyOp), kGroups = bit_of(Kind::kP2pGroup);
constexpr Kinds kKernels = bit_of(Kind::kKernel) | bit_of(Kind::kKernelPhase);
// Steps are most of a trace, so those that ended leave what they can to their proxy operation.
constexpr Kinds kEndedStep = Kinds{1} << 30, kSteps = bit_of(Kind::kProxyStep) | kEndedStep;
// A tied post is known to be that of a proxy step.
constexpr Kinds kTiedPost = Kinds{1} << 31, kFabric = bit_of(Kind::kFabric) | kTiedPost;
constexpr Kinds kInComm = ~bit_of(Kind::kFabric), kInFull = kInComm & ~kEndedStep;
constexpr Kinds kWithWaits = kTasks | kOps | kSteps;

constexpr Kinds all_forms_of(Kind kind) {
  if (kind == Kind::kProxyStep) return kSteps;
  if (kind == Kind::kFabric) return kFabric;
  return bit_of(std::min(kind, Kind{29}));  // a damaged map can have any kind
}

inline Kinds form_in_trace(const Event& event) {
  if (event.kind == Kind::kProxyStep && !event.has(flag::kUnfinished)) return kEndedStep;
  if (event.kind == Kind::kFabric && event.fabric.step >= 0) return kTiedPost;
  return bit_of(event.kind);
}

enum class Shown { kNever, kIfSet, kAlways };
constexpr Shown only_if(bool condition) { return condition ? Shown::kAlways : Shown::kNever; }

// The kinds that have the field in a trace.
struct Traced {
  Kinds kinds = 0;
  Shown shown = Shown::kIfSet;
};

// The kinds that have it in a sample, and the member of the map's struct that holds it, if one does.
template <typename Column = std::nullptr_t>
struct Sampled {
  Kinds kinds = 0;
  Column column = nullptr;
  Shown shown = Shown::kIfSet;
};
template <typename Column>
Sampled(Kinds, Column, Shown = {}) -> Sampled<Column>;

template <typename Place, typename Value>
[[gnu::always_inline]] inline bool is_shown(const Place& place, Kinds form, const Value& value) {
  if (!(place.kinds & form)) return false;
  return place.shown == Shown::kAlways || (place.shown == Shown::kIfSet && value.is_set());
}

// Calls row(name, value, traced, sampled) for each field, until that returns true. `comm` has the hash and
// the ranks of the event's communicator. A step's fields come first, as readers look for them most.
// clang-format off
template <typename E, typename C, typename Row>
[[gnu::always_inline]] constexpr bool visit(E& event, C& comm, Row&& row) {
  using enum Shown;

  using S = ringside_sample;
  constexpr Sampled<> kNo;
  const bool has_duration = event.source != Source::kEnqueueOnly, on_copy_engine = event.flags & flag::kCopyEngine;
  const bool is_foreign = event.flags & flag::kForeign;
  auto& task = event.task_facts;
  auto& post = event.fabric;
  return
    row("bytes",    Count{event.bytes},         Traced{kWithWaits | kFabric, kAlways}, Sampled{kAll, &S::bytes, kAlways}) ||
    row("step",     Count{event.transfer.step}, Traced{kSteps, kAlways},  Sampled{kSteps, &S::step, kAlways}) ||
    row("peer",     Index{event.peer},          Traced{kInComm & ~kColl}, Sampled{~kColl, &S::peer}) ||
    row("channel",  Index{event.channel},       Traced{kInComm},          Sampled{kAll, &S::channel}) ||
    row("seq",      Count{event.seq},           Traced{kInComm & ~kGroups, only_if(event.function != Name::kNone)},
                                                                          Sampled{kAll, &S::seq, kAlways}) ||
    row("task",     TaskId{event.task},         Traced{kInComm, is_foreign ? kNever : kIfSet}, kNo) ||
    row("comm",     Hash{comm.hash},            Traced{kInFull, kAlways}, Sampled{kAll, &S::comm, kAlways}) ||
    row("rank",     Index{event.rank},          Traced{kInFull, kAlways}, Sampled{kAll, &S::rank, kAlways}) ||
    row("ranks",    Size{comm.ranks},           Traced{},                 Sampled{kAll, &S::ranks}) ||
    row("root",     Index{event.peer},          Traced{kColl},           Sampled{kColl, &S::peer}) ||
    row("replay",   Count{event.replay},        Traced{kInFull & ~kFabric}, Sampled{kAll, &S::replay, kAlways}) ||
    row("function", Named{event.function},      Traced{kInFull & ~kTasks & ~kGroups},
                                                                          Sampled{kAll, &S::function, kAlways}) ||
    row("duration_source", DurationSource{event}, Traced{kTasks | kGroups | kKernels | kFabric},
                                                                          Sampled{kAll, &S::duration_source}) ||
    row("direction",   Direction{event},        Traced{kFabric},           Sampled{~kColl & ~kKernels, nullptr}) ||
    row("waiting_for", WaitingFor{event},       Traced{~kEndedStep},      Sampled{kAll, &S::waiting_for}) ||

    row("wait_gpu",    Duration{event.waits[kGpuWait]},    Traced{kTasks | kOps}, Sampled{kWithWaits, &S::wait_gpu_ns, kAlways}) ||
    row("wait_credit", Duration{event.waits[kCreditWait]}, Traced{kTasks | kOps}, Sampled{kWithWaits, &S::wait_credit_ns, kAlways}) ||
    row("wait_wire",   Duration{event.waits[kWireWait]},   Traced{kTasks | kOps}, Sampled{kWithWaits, &S::wait_wire_ns, kAlways}) ||
    row("wait_flush",  Duration{event.waits[kFlushWait]},  Traced{kTasks | kOps}, Sampled{kWithWaits, &S::wait_flush_ns, kAlways}) ||

    // Proxy operations.
    row("steps",   Count{event.transfer.step},      Traced{kOps, kAlways}, kNo) ||
    row("queued",  Duration{event.transfer.queued}, Traced{kOps, kAlways}, kNo) ||
    row("for_pid",  Count{event.transfer.pid},      Traced{kOps | kSteps, only_if(is_foreign)}, kNo) ||
    row("for_task", TaskId{event.task},             Traced{kInComm, is_foreign ? kIfSet : kNever}, kNo) ||

    // Collectives, sends and receives.
    row("datatype",       Named{task.datatype},      Traced{kTasks},          Sampled{kTasks, &S::datatype}) ||
    row("algorithm",      Named{task.algorithm},     Traced{kTasks},          Sampled{kTasks, &S::algorithm}) ||
    row("protocol",       Named{task.protocol},      Traced{kTasks},          Sampled{kTasks, &S::protocol}) ||
    row("training_step",  Count{task.training_step}, Traced{kTasks, kAlways}, Sampled{kTasks, &S::step, kAlways}) ||
    row("data_ready",     Time{task.data_ready},     Traced{kTasks},          Sampled{kTasks, &S::data_ready_unix_ns}) ||
    row("queued",         TimeSinceCall{event},      Traced{kTasks, only_if(has_duration)}, kNo) ||
    row("channels",       Count{task.channels},      Traced{kTasks},          kNo) ||
    row("user_tag",       Count{task.user_tag},      Traced{kTasks},          kNo) ||
    row("kernel_variant", Named{event.label},        Traced{kTasks, on_copy_engine ? kNever : kIfSet}, kNo) ||
    row("sync_strategy",  Named{event.label},        Traced{kTasks, on_copy_engine ? kIfSet : kNever}, kNo) ||
    row("algbw_gbs", Rate{event, comm.ranks, &Bandwidth::algorithm}, Traced{kTasks | kGroups}, Sampled{kTasks, nullptr}) ||
    row("busbw_gbs", Rate{event, comm.ranks, &Bandwidth::bus},       Traced{kTasks},           Sampled{kTasks, nullptr}) ||

    // The sends and receives of one group.
    row("sends",          Count{event.group.sends},      Traced{kGroups, kAlways}, kNo) ||
    row("receives",       Count{event.group.receives},   Traced{kGroups, kAlways}, kNo) ||
    row("sent_bytes",     Count{event.group.sent_bytes}, Traced{kGroups, kAlways}, kNo) ||
    row("data_ready",     Time{event.group.data_ready},  Traced{kGroups},          kNo) ||
    row("received_bytes", ReceivedBytes{event},          Traced{kGroups},          kNo) ||

    // libfabric.
    row("nic",          Named{post.nic},        Traced{kFabric, kAlways},    Sampled{kFabric, &S::nic, kAlways}) ||
    row("call",         Named{event.label},     Traced{},                   Sampled{kFabric, &S::call, kAlways}) ||
    row("endpoint",     Count{post.endpoint},   Traced{kFabric},             Sampled{kFabric, &S::endpoint, kAlways}) ||
    row("step",         Count{post.step},       Traced{kTiedPost, kAlways}, Sampled{kFabric, &S::step, only_if(event.channel >= 0)}) ||
    row("link_mbps",    Count{post.link_mbps},  Traced{kFabric}, kNo) ||
    row("retries",      Count{post.retries},    Traced{kFabric}, kNo) ||
    row("error",        Count{post.error},      Traced{kFabric}, kNo) ||
    row("error_text",   FabricErrorText{event}, Traced{kFabric}, kNo) ||
    row("posted_bytes", Count{post.posted_bytes},
                        Traced{kFabric, only_if(event.kind == Kind::kFabric && post.posted_bytes > event.bytes)}, kNo) ||

    // Details. NCCL leaves the bytes of an InfiniBand receive unset.
    row("depth",      Count{event.values[0]}, Traced{bit_of(Kind::kGroupApi), kAlways},  kNo) ||
    row("count",      Count{event.values[0]}, Traced{bit_of(Kind::kCallApi), kAlways},   kNo) ||
    row("captured",   Count{event.values[1]}, Traced{bit_of(Kind::kGroupApi) | bit_of(Kind::kCallApi), kAlways}, kNo) ||
    row("appended",   Count{event.values[1]}, Traced{bit_of(Kind::kProxyCtrl), kAlways}, kNo) ||
    row("bytes",      Count{event.values[0]}, Traced{bit_of(Kind::kNetSocket) | bit_of(Kind::kCopyBatch), kAlways}, kNo) ||
    row("bytes",      Count{event.values[0]}, Traced{bit_of(Kind::kNetIb), only_if(event.flags & flag::kSend)}, kNo) ||
    row("device",     Count{event.values[1]}, Traced{bit_of(Kind::kNetIb), kAlways},     kNo) ||
    row("queue_pair", Count{event.values[2]}, Traced{bit_of(Kind::kNetIb), kAlways},     kNo) ||
    row("fd",         Count{event.values[1]}, Traced{bit_of(Kind::kNetSocket), kAlways}, kNo) ||
    row("plugin_id",  Count{event.values[0]}, Traced{bit_of(Kind::kNetOther), kAlways},  kNo) ||
    row("ranks",      Count{event.values[0]}, Traced{bit_of(Kind::kCopySync), kAlways},  kNo) ||
    row("complete",   Count{event.values[1]}, Traced{bit_of(Kind::kCopySync), kAlways},  kNo) ||
    row("operations", Count{event.values[1]}, Traced{bit_of(Kind::kCopyBatch), kAlways}, kNo);
}
// clang-format on

// What follows a field's name in the two kinds of JSON.
constexpr std::string_view suffix_in_trace(Unit unit) {
  return unit == Unit::kDuration || unit == Unit::kTime ? "_us" : "";
}
constexpr std::string_view suffix_in_sample(Unit unit) {
  if (unit == Unit::kTime) return "_unix_ns";
  return unit == Unit::kDuration ? "_ns" : "";
}

}  // namespace ringside::field
