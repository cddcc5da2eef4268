// What the tools keep of a rank's work in a communicator. Times are Unix nanoseconds by that host's clock.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/model/event.h"

namespace ringside::analysis {

struct Process;

// All that many operations have in common, stored once.
struct Shape {
  std::uint64_t bytes = 0;
  std::int32_t peer = -1;  // or the root
  Flags flags = 0;
  Name function{}, datatype{}, algorithm{}, protocol{};
  Source source{};
  bool arrival_known = false;
  bool of_node = false;          // its arrival and end are those of all its node's ranks together
  bool is_inferred = false;      // its span follows from its call and the operations around it
  bool open_in_sibling = false;  // only another process shows that it has not ended
  bool from_map = false;
  bool only_position = false;  // all that is known is that the rank got this far
  bool opens_group = false;
  bool is_in_timed_group = false;                  // some of its group are timed
  std::uint16_t group_size = 1;                    // the sends and receives that were launched with it
  std::uint32_t weight = 1;                        // how many operations a sample stands for
  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr)

  // With no arrival and no weight.
  static Shape of(const Event& task) {
    return {.bytes = task.bytes,
            .peer = task.peer,
            .flags = static_cast<Flags>(task.flags & ~flag::kSend),
            .function = task.function,
            .datatype = task.task_facts.datatype,
            .algorithm = task.task_facts.algorithm,
            .protocol = task.task_facts.protocol,
            .source = task.source};
  }

  bool is_p2p() const { return ringside::is_p2p(function); }
  bool in_tree() const { return is_tree(algorithm); }
  bool is_open() const { return ringside::is_open(flags); }
  bool is_bare_broadcast() const { return function == Name::kBroadcast && (flags & flag::kApiOnly); }
  bool is_in_call() const { return is_open() && (flags & flag::kApiOnly); }
  bool is_timed() const { return ringside::is_timed(source, flags); }
  bool is_timed_by_gpu() const { return source >= Source::kGpu; }
  bool has_span() const { return of_node || is_inferred || is_timed(); }
};

// Names one operation of a communicator, the same on every rank that takes part.
struct OpKey {
  Name function{};
  Flags counted_apart = 0;  // calls and copy-engine work have their own numbers
  std::int32_t peer = -1;   // of a send or receive
  std::uint64_t number = 0;
  auto operator<=>(const OpKey&) const = default;  // NOLINT(modernize-use-nullptr)

  // A send is a receive at its other end.
  OpKey seen_from_peer(int own_rank) const {
    if (!is_p2p(function)) return *this;
    return {function == Name::kSend ? Name::kRecv : Name::kSend, counted_apart, own_rank, number};
  }
};

constexpr unsigned kReplayBits = 24;
constexpr std::uint64_t op_number(std::uint64_t seq, std::uint64_t replay) {
  return seq << kReplayBits | (replay & ((1U << kReplayBits) - 1));
}

constexpr std::uint64_t op_number(const Event& event) { return op_number(event.seq, event.replay); }

// A collective, send or receive. A large job has millions, so it is small.
struct Op {
  const Shape* shape;
  std::uint64_t number;
  std::uint64_t task;  // its id in its process; 0 in maps and samples
  Nanos call;
  Nanos arrival;   // when the GPU reached it; if that is not known, a time no later
  float blocked;   // from the arrival to the end, or to the moment of writing if it is open
  float duration;  // as the trace shows it

  Nanos end() const { return arrival + static_cast<Nanos>(blocked); }
  void span(Nanos from, Nanos to) {
    arrival = from;
    blocked = static_cast<float>(to - from);
  }
  std::uint64_t seq() const { return number >> kReplayBits; }
  std::uint64_t replay() const { return number - op_number(seq(), 0); }
  OpKey key() const {
    return {shape->function, static_cast<Flags>(shape->flags & (flag::kApiOnly | flag::kCopyEngine)),
            shape->is_p2p() ? shape->peer : -1, number};
  }
};
static_assert(sizeof(Op) == 48);

// When a rank's GPU gave the network the data of a collective that involves all.
struct Sending {
  std::uint64_t number = 0;
  Nanos first_ready = kForever;
  Nanos pause_end = 0;
  float pause = 0;  // the longest for which a later step waited for the GPU alone
  std::int16_t first_channel = 0, pause_channel = 0;
  Name function{};

  OpKey key() const { return {function, 0, -1, number}; }
};

// A summary has one message in 2^level, and also some that say nothing of their link.
constexpr std::uint8_t kNotDrawn = 31;
constexpr unsigned kLevelBits = 5, kMessageIdBits = 64 - kLevelBits - 8 * sizeof(Name);

// One end of one message.
struct ProxyStep {
  std::uint64_t id : kMessageIdBits;  // the same at the other end
  std::uint64_t level : kLevelBits;
  Name function;
  Nanos time;  // when a send was posted, or a receive's data had come
  std::uint32_t bytes;
  float wait;  // on the wire, counted from the end of the step before if they overlap
};
static_assert(sizeof(ProxyStep) == 24, "docs/performance.md states it");

struct Connection {
  int peer, channel;
  bool sends, is_p2p;
  auto operator<=>(const Connection&) const = default;  // NOLINT(modernize-use-nullptr)
};

inline Connection connection_of(const Event& work) {
  return {work.peer, work.channel, work.has(flag::kSend), is_p2p(work.function)};
}

// Samples keep different steps at the two ends of a link.
struct SampledStep {
  Nanos time;
  std::uint32_t bytes, weight;
  float wait;  // on the wire
};

// Shows how far a connection's steps overlap. Both times are on the wire, and weighted.
struct SampledProxyOp {
  Nanos time;
  double waited;  // summed over its steps
  double busy;    // as much of that as fits in its duration
};

template <typename T>
void move_to_end(std::vector<T>& target, std::vector<T>& more) {
  if (target.empty()) {
    target = std::move(more);
  } else {
    target.insert(target.end(), more.begin(), more.end());
  }
  more = std::vector<T>();
}

struct ConnectionRecords {
  std::vector<ProxyStep> steps;
  std::vector<SampledStep> sampled_steps;
  std::vector<SampledProxyOp> sampled_ops;
  float typical_unread = 0;  // for how long a received message waits for the GPU
  int via = -1;              // under PXN, the rank whose NIC and process carry it

  void absorb(ConnectionRecords& more) {
    move_to_end(steps, more.steps);
    move_to_end(sampled_steps, more.sampled_steps);
    move_to_end(sampled_ops, more.sampled_ops);
    typical_unread = std::max(typical_unread, more.typical_unread);
    via = std::max(via, more.via);
  }
};

// A proxy operation or a kernel that had not ended.
struct OpenWork {
  Name function;
  std::uint64_t number;
  std::optional<Connection> connection;  // none for a kernel
  std::uint64_t bytes_done;
  Wait waiting_for;
  const Process* carrier = nullptr;  // the sibling that runs it, under PXN

  static OpenWork of(const Event& work) {
    OpenWork open{work.function, op_number(work), std::nullopt, work.bytes, work.waiting_for};
    if (work.kind == Kind::kProxyOp) open.connection = connection_of(work);
    return open;
  }
};

// By direction (receive, send) and then by Wait.
using WaitTotals = std::array<std::array<double, kTimedWaits>, 2>;

// What one rank did in one communicator.
struct MemberRecords {
  std::uint64_t comm = 0;
  std::string name;
  int rank = -1, ranks = 0;
  int nodes = 0;            // 0 if it is not known, like `ranks`
  unsigned viewer_pid = 0;  // also the order in which the process made its communicators
  std::vector<Op> ops;
  std::vector<Sending> sendings;
  std::map<Connection, ConnectionRecords> connections;
  std::vector<OpenWork> open;
  Nanos last_progress = 0;
  GpuTimingState gpu_timing{};  // in the end
  bool is_closed = false;       // destroyed or aborted, by its map
};

// A proxy step whose task is yet to be found. Its times count from its capture's base.
struct RawStep {
  std::uint64_t task;
  Nanos wire_start = 0, wire_end = -1;
  std::uint32_t bytes, index;
  float gpu_wait = 0, credit_wait = 0;
  // A summary lacks the steps around it, and has these in their place. The first is negative in a trace.
  float overlap = -1, pause = 0;
  std::uint8_t level = 0;

  bool is_summary() const { return overlap >= 0; }
};
using StepLog = std::map<Connection, std::deque<RawStep>>;

// What a process sent for one rank of a sibling (PXN).
struct Forwarded {
  std::int64_t pid = 0;  // 0 in maps and samples
  std::uint64_t comm = 0;
  int rank = -1;
  Nanos base = 0, as_of = 0;  // the other times count from the base
  Nanos last_progress = 0;
  std::vector<Event> ended, open;  // proxy operations
  StepLog steps;
  std::map<Connection, ConnectionRecords> sampled;

  bool empty() const { return ended.empty() && open.empty() && steps.empty() && sampled.empty(); }
};

}  // namespace ringside::analysis
