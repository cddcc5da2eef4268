// One model of a job, whatever it was read from. It can grow at its new end, and drop its old one.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "analysis/read/capture.h"
#include "common/base/lists.h"

namespace ringside::analysis {

struct Rank;
struct Comm;

// A rank's place in a communicator, from all its captures. Its ops are in the order of their keys, and the
// steps of each connection in that of their ids.
struct CommMember : MemberRecords {
  Nanos open_as_of = 0;  // the end of the capture that gave the open work
  Rank* owner = nullptr;
  const Comm* communicator = nullptr;
  std::size_t node = 0;  // in the communicator's `nodes`

  const std::string& host() const;
  // With itself.
  const std::vector<const CommMember*>& siblings() const;
  // Round the ring of ranks, so it is the same for all that do alike.
  int distance_to(int peer) const;
  const Op* find(const OpKey& key) const;
  // Whether it has that operation, or a later one of the same kind.
  bool has_reached(const OpKey& key) const;
  // NCCL reports a graph's replay only on the ranks where it has network work.
  bool may_be_silent_in(const Op& of_another_rank) const;
};

struct Process {
  std::vector<CaptureHeader> captures;  // by their ends; never empty
  std::vector<CommMember> members;      // by communicator and rank
  std::vector<Forwarded> forwarded;     // what is open, and what its rank's captures have yet to claim
  std::size_t index = 0;                // in its job
  std::vector<Period> traced;
  std::vector<Period> watched;           // that, and the gaps in its summaries
  std::vector<Reading> readings;         // in order
  std::vector<ringside_digest> digests;  // of its whole life, whatever period the job keeps to
  std::string environment;
  ProcessEnd ending;
  std::vector<std::string> switches;  // above its host, from the leaf up
  std::uint64_t dropped = 0;

  const CaptureHeader& identity() const { return captures.front(); }
  // Null if it has none.
  const CaptureHeader* map() const;
  // When the last of its captures of that type was written. 0 if it has none.
  Nanos last_written(CaptureType type) const;
  // By its map.
  bool is_alive() const;
  bool has_traced(Period whole) const { return holds(traced, whole); }
  bool is_sampled() const { return identity().type == CaptureType::kSamples; }
  std::span<const Reading> readings_of(Measure measure) const;
  void add_readings(std::vector<Reading> more);
};

// One GPU.
struct Rank {
  int number = -1;
  const Process* process = nullptr;
  std::vector<const CommMember*> members;

  const std::string& host() const { return process->identity().host; }
};

struct Transfer {
  std::uint32_t bytes;
  float wire;        // nanoseconds for which both ends were ready, and the data had not come
  Nanos time;        // of its landing, by the receiver's clock; 0 for samples
  float weight = 1;  // how many messages it stands for
};

struct Link {
  const CommMember *sender, *receiver;
  const CommMember* carrier;  // whose NIC it leaves by: the sender, except under PXN
  int channel;
  bool is_p2p;
  std::vector<Transfer> transfers;
  std::optional<Nanos> least_delay;  // from a post by the sender's clock to its arrival by the receiver's
  double unread = 0;                 // nanoseconds for which a typical message then lay unread
  bool are_ends_paired = true;       // samples have the two ends of different messages
  double overlap = 1;                // how many sampled transfers are on the wire at once, at least
};

struct Comm {
  std::uint64_t hash = 0;
  int size = 0;
  std::vector<const CommMember*> members;  // those that have a file, by rank
  // The members that reach each other without the network, as over NVLink.
  std::vector<std::vector<const CommMember*>> nodes;
  // In these functions, one replay's number can stand for different collectives.
  std::set<Name> miscounted;

  const CommMember* member(int rank) const;
  bool lacks_a_rank() const { return std::ssize(members) < size; }
};

bool is_on_one_host(std::span<const CommMember* const> members);

// The processes that share communicators. A change to it outdates every pointer into it, and takes time in
// proportion to what it then holds.
struct Job {
  // Captures may come in any order, and overlap. A process's later map takes the place of its earlier one.
  // Either all that a job is given are samples, or none.
  void append(std::vector<Capture> captures);
  // Forgets what ended outside it. Each process stays, with its latest capture, its positions and what is
  // open.
  void keep_within(Period period);

  const Comm* comm(std::uint64_t hash) const;
  std::vector<int> missing_ranks() const;
  // In order.
  std::vector<int> numbers_of_ranks(const std::function<bool(const Rank&)>& is_wanted) const;
  std::vector<const Rank*> first_rank_of_each_process() const;
  // The ranks for which GPU timing is off in any communicator, by the reason.
  std::map<GpuTimingState, std::vector<int>> without_gpu_timing() const;
  // Whether no rank needs the network to reach another.
  bool is_one_node() const;
  bool is_sampled() const { return !processes.empty() && processes.front().is_sampled(); }

  // The records.
  std::vector<Process> processes;  // oldest first
  ShapeSet shapes;
  NameTable names;
  // Its maps' summaries, if only some processes have a trace or a dump; or their samples, if they have no
  // more.
  std::unique_ptr<Job> from_maps;
  // What PyTorch has dumped of it, beside these records.
  std::unique_ptr<Job> from_flight_recorder;

  // What follows from them.
  std::string name;
  int size = 0;
  std::deque<Rank> ranks;
  std::vector<Comm> comms;  // by hash
  std::vector<Link> links;
  const Comm* world = nullptr;  // the communicator that numbers the ranks, if one does

 private:
  void connect();
};

// Oldest job first. A job's samples make a job of their own, as they cannot be mixed with whole records.
// PyTorch's traces belong to no job, and are left out.
std::deque<Job> assemble_jobs(std::vector<Capture> captures);

// One rank's record of an operation.
struct RankOp {
  const CommMember* member;
  const Op* op;
};
// Visits each collective with all the ranks that have a record of it. A send and its receive count as one.
void for_each_collective(const Comm& comm, const std::function<void(std::span<const RankOp>)>& visit);

}  // namespace ringside::analysis
