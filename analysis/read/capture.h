// What the tools keep of a trace, a dump, a map or samples. Times are Unix nanoseconds by that host's clock.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/read/periods.h"
#include "analysis/read/rail.h"
#include "common/model/limits.h"
#include "common/model/name_table.h"

namespace ringside::analysis {

// All that many operations have in common, stored once.
struct Shape {
  std::uint64_t bytes = 0;
  std::int32_t peer = -1;  // or the root
  Flags flags = 0;
  Name function{}, datatype{};
  Source source{};
  bool arrival_known = false;
  bool from_map = false;
  bool only_position = false;    // all that is known is that the rank got this far
  bool is_counted = false;       // its weight is from the numbers of its series, and not only from chance
  std::uint16_t group_size = 1;  // the sends and receives that were launched with it
  std::uint32_t weight = 1;      // how many operations a sample stands for
  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr)

  // With no arrival and no weight.
  static Shape of(const Event& task) {
    return {task.bytes,
            task.peer,
            static_cast<Flags>(task.flags & ~flag::kSend),
            task.function,
            task.task_facts.datatype,
            task.source};
  }

  bool is_p2p() const { return ringside::is_p2p(function); }
  bool is_open() const { return ringside::is_open(flags); }
  bool is_timed() const { return ringside::is_timed(source, flags); }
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
  Nanos call;
  Nanos arrival;   // when the GPU reached it; if that is not known, a time no later
  float blocked;   // from the arrival to the end, or to the moment of writing if it is open
  float duration;  // as the trace shows it

  Nanos end() const { return arrival + static_cast<Nanos>(blocked); }
  std::uint64_t seq() const { return number >> kReplayBits; }
  std::uint64_t replay() const { return number - op_number(seq(), 0); }
  OpKey key() const {
    return {shape->function, static_cast<Flags>(shape->flags & (flag::kApiOnly | flag::kCopyEngine)),
            shape->is_p2p() ? shape->peer : -1, number};
  }
};
static_assert(sizeof(Op) == 40);

// One end of one message.
struct ProxyStep {
  std::uint64_t id;  // the same at the other end
  Nanos time;        // when a send was posted, or a receive's data had come
  std::uint32_t bytes;
  float wait;  // on the wire, counted from the end of the step before if they overlap
};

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

struct ConnectionRecords {
  std::vector<ProxyStep> steps;
  std::vector<SampledStep> sampled_steps;
  std::vector<SampledProxyOp> sampled_ops;
};

// A proxy operation or a kernel that had not ended.
struct OpenWork {
  Name function;
  std::uint64_t number;
  std::optional<Connection> connection;  // none for a kernel
  std::uint64_t bytes_done;
  Wait waiting_for;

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
  unsigned viewer_pid = 0;  // also the order in which the process made its communicators
  std::vector<Op> ops;
  std::map<Connection, ConnectionRecords> connections;
  std::vector<OpenWork> open;
  Nanos last_progress = 0;
};

// One GPU's time in NCCL's kernels, and the part of it in which no other kernel ran.
struct Exposure {
  int device;
  double communication, exposed;
};

struct TrainingStep {
  std::uint32_t number;
  Period period;
};

// Equal for all of one process's captures. The start is a double, as jq may have rounded it.
struct ProcessKey {
  double start;
  std::string host;
  std::int64_t pid;
  auto operator<=>(const ProcessKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What is summed over a whole capture, and so cannot be told apart by time.
struct CaptureTotals {
  WaitTotals waits{};
  std::map<std::string, Rail> rails;  // by NIC
  std::vector<Exposure> exposures;
};

enum class CaptureType { kTrace, kDump, kMap, kKineto, kSamples };

// All of a capture but its operations.
struct CaptureHeader {
  CaptureType type = CaptureType::kTrace;
  std::string path;
  std::uint64_t file_bytes = 0;
  uid_t map_user = 0;  // whose a map is, by the kernel's word
  // As in a trace; "cut_short" for one with no end, and for a map "running", "exit" or "dead".
  std::string reason;
  std::string host, job;
  std::int64_t pid = 0;
  int rank = -1, world_size = 0;
  Nanos process_start = 0, base = 0, started = 0, stopped = 0;
  Nanos first_event = kForever, last_event = 0;
  std::uint64_t events = 0, dropped = 0;
  CaptureTotals totals;
  std::vector<TrainingStep> training_steps;                          // those that ended
  std::map<unsigned, std::pair<std::uint64_t, int>> members_by_pid;  // a communicator and a rank in it

  ProcessKey process() const { return {static_cast<double>(process_start), host, pid}; }
  Nanos end() const { return std::max(stopped, last_event); }
};

// Its shapes stay where they are when it is moved.
class ShapeSet {
 public:
  ShapeSet() = default;
  ShapeSet(ShapeSet&&) = default;
  ShapeSet& operator=(ShapeSet&&) = default;

  const Shape* keep(const Shape& shape) { return &*shapes_.insert(shape).first; }
  const std::set<Shape>& all() const { return shapes_; }

 private:
  std::set<Shape> shapes_;
};

struct Capture : CaptureHeader {
  std::vector<MemberRecords> members;
  ShapeSet shapes;
  NameTable names;
};

}  // namespace ringside::analysis
