// What the tools keep of a trace, a dump, a map or samples. Times are Unix nanoseconds by that host's clock.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cli/read/periods.h"
#include "cli/read/rail.h"
#include "common/model/event.h"
#include "common/model/limits.h"
#include "plugin/base/interned_names.h"

namespace ringside::cli {

// All that many operations have in common, stored once.
struct Shape {
  std::uint64_t bytes = 0;
  std::int32_t peer = -1;  // or the root
  Flags flags = 0;
  Name function{}, datatype{};
  Source source{};
  bool arrival_known = false;
  bool only_position = false;    // from a map, which names the last operations and says no more of them
  bool is_counted = false;       // its weight is from the numbers of its series, and not only from chance
  std::uint16_t group_size = 1;  // the sends and receives that were launched with it
  std::uint32_t weight = 1;      // how many operations a sample stands for
  auto operator<=>(const Shape&) const = default;  // NOLINT(modernize-use-nullptr)

  bool is_p2p() const { return function == Name::kSend || function == Name::kRecv; }
  bool is_open() const { return (flags & flag::kUnfinished) && !(flags & flag::kEndUnseen); }
  bool is_timed() const {
    return source != Source::kEnqueueOnly &&
           !(flags & (flag::kUnfinished | flag::kPartial | flag::kEndUnseen));
  }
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
    if (function != Name::kSend && function != Name::kRecv) return *this;
    return {function == Name::kSend ? Name::kRecv : Name::kSend, counted_apart, own_rank, number};
  }
};

constexpr unsigned kReplayBits = 24;
constexpr std::uint64_t op_number(std::uint64_t seq, std::uint64_t replay) {
  return seq << kReplayBits | (replay & ((1U << kReplayBits) - 1));
}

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
  OpKey key() const {
    return {shape->function, static_cast<Flags>(shape->flags & (flag::kApiOnly | flag::kCopyEngine)),
            shape->is_p2p() ? shape->peer : -1, number};
  }
};
static_assert(sizeof(Op) == 40);

// One end of one message.
struct Step {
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

struct ConnectionSteps {
  Connection connection;
  std::vector<Step> steps;
};

// Samples keep different steps at the two ends of a link.
struct SampledStep {
  std::uint32_t bytes, weight;
  float wait;  // on the wire
};

// Sampled proxy operations show how far a connection's steps overlap.
struct SampledConnection {
  std::vector<SampledStep> steps;
  double waited = 0, busy = 0;  // on the wire: summed over the steps, and as far as it fits in the operations
};

// A proxy operation or a kernel that had not ended.
struct OpenWork {
  Name function;
  std::uint64_t number;
  std::optional<Connection> connection;  // none for a kernel
  std::uint64_t bytes_done;
  Wait waiting_for;
};

// By direction (receive, send) and then by Wait.
using WaitTotals = std::array<std::array<double, kTimedWaits>, 2>;
inline void add_waits(WaitTotals& total, const WaitTotals& more) {
  for (const bool sends : {false, true})
    for (unsigned wait = 0; wait < kTimedWaits; ++wait) total[sends][wait] += more[sends][wait];
}

// One rank of one communicator.
struct Member {
  std::uint64_t comm = 0;
  std::string name;
  int rank = -1, ranks = 0;
  unsigned viewer_pid = 0;  // also the order in which the process made its communicators
  std::vector<Op> ops;
  std::vector<ConnectionSteps> connections;
  std::map<Connection, SampledConnection> sampled;
  std::vector<OpenWork> open;
  Nanos last_progress = 0;
  WaitTotals waits{};
};

// One GPU's time in NCCL's kernels, and the part of it in which no other kernel ran.
struct Exposure {
  int device;
  double communication, exposed;
};

struct Capture {
  enum Type { kTrace, kDump, kMap, kKineto, kSamples } type = kTrace;
  std::string path;
  std::uint64_t file_bytes = 0;
  // As in a trace; "cut_short" for one with no end, and for a map "running", "exit" or "dead".
  std::string reason;
  std::string host, job;
  std::int64_t pid = 0;
  int rank = -1, world_size = 0;
  Nanos process_start = 0, base = 0, started = 0, stopped = 0;
  Nanos first_event = kForever, last_event = 0;
  std::uint64_t events = 0, dropped = 0;
  std::vector<Member> members;
  std::map<std::string, Rail> rails;  // by NIC
  std::vector<Exposure> exposures;
  std::vector<std::pair<std::uint32_t, Period>> training_steps;    // those that ended
  std::map<unsigned, std::pair<std::uint64_t, int>> seats_by_pid;  // a communicator and a rank in it
  std::set<Shape> shapes;  // its elements stay where they are when it is moved

  Capture() = default;
  Capture(Capture&&) = default;
  Capture& operator=(Capture&&) = default;

  const Shape* keep(const Shape& shape) { return &*shapes.insert(shape).first; }
};

// Equal text gives an equal name, on any thread.
Name name_of(std::string_view text);

}  // namespace ringside::cli
