// Captures put together: the processes that share communicators are one job.
#pragma once

#include <deque>
#include <functional>
#include <span>

#include "cli/read/capture.h"
#include "cli/read/periods.h"

namespace ringside::cli {

struct Process {
  std::size_t index = 0;  // in its job
  std::vector<const Capture*> captures;
  std::vector<Period> traced;
  std::uint64_t dropped = 0;

  const Capture& identity() const { return *captures.front(); }
};

inline bool is_sampled(const Process& process) { return process.identity().type == Capture::kSamples; }

struct Seat;
struct Comm;

// One GPU.
struct Rank {
  int number = -1;
  Process* process = nullptr;
  std::vector<Seat*> seats;
};

// A rank's place in a communicator, from all its captures. Its ops are in the order of their keys.
struct Seat : Member {
  Rank* owner = nullptr;
  const Comm* communicator = nullptr;

  const Op* find(const OpKey& key) const;
  // Whether it has that operation, or a later one of the same kind.
  bool has_reached(const OpKey& key) const;
};

struct Transfer {
  std::uint32_t bytes;
  float wire;  // nanoseconds for which both ends were ready, and the data had not come
};

struct Link {
  const Seat *sender, *receiver;
  int channel;
  bool is_p2p;
  std::vector<Transfer> transfers;
  std::optional<Nanos> least_delay;  // from a post by the sender's clock to its arrival by the receiver's
  double weight = 1;                 // how many messages each transfer stands for
  double overlap = 1;                // how many sampled transfers are on the wire at once, at least
};

struct Comm {
  std::uint64_t hash = 0;
  int size = 0;
  std::vector<Seat*> seats;  // those that have a file, by rank

  Seat* seat(int rank) const;
  // Such as "communicator 0x12 (tp)".
  std::string title() const;
};

struct Job {
  std::string name;
  int size = 0;
  std::deque<Process> processes;
  std::deque<Rank> ranks;
  std::deque<Seat> seats;
  std::deque<Comm> comms;
  std::vector<Link> links;
  const Comm* world = nullptr;  // the communicator that numbers the ranks, if one does

  std::vector<int> missing_ranks() const;
  std::vector<const Rank*> first_rank_of_each_process() const;
  bool is_sampled() const { return cli::is_sampled(processes.front()); }
};

// Takes the members out of `captures`, which must outlive the result. Oldest job first. A job's samples
// make a job of their own, as they cannot be mixed with whole records.
std::deque<Job> assemble_jobs(std::vector<Capture>& captures);

struct Party {
  const Seat* seat;
  const Op* op;
};
// Visits each operation with all the ranks that have a record of it. A send and its receive are one.
void for_each_meeting(const Comm& comm, const std::function<void(std::span<const Party>)>& visit);

}  // namespace ringside::cli
