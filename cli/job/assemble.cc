#include <map>
#include <numeric>

#include "cli/job/job.h"
#include "cli/job/links.h"
#include "cli/read/inputs.h"

namespace ringside::cli {
namespace {

using Captures = std::vector<Capture*>;
using SeatId = std::pair<std::uint64_t, int>;

std::vector<Captures> by_process(std::vector<Capture>& captures, bool sampled) {
  std::map<decltype(process_identity({})), Captures> found;
  for (Capture& capture : captures)
    if (capture.type != Capture::kKineto && (capture.type == Capture::kSamples) == sampled)
      found[process_identity(capture)].push_back(&capture);
  std::vector<Captures> processes;
  for (auto& [identity, own] : found) {
    std::ranges::sort(own, {},
                      [](const Capture* capture) { return std::max(capture->stopped, capture->last_event); });
    processes.push_back(std::move(own));
  }
  return processes;
}

// For each process, the oldest process of its job. Those with no communicator go by their job's name.
std::vector<std::size_t> find_jobs(const std::vector<Captures>& processes) {
  std::vector<std::size_t> leader(processes.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto root = [&](std::size_t at) {
    while (leader[at] != at) at = leader[at] = leader[leader[at]];
    return at;
  };
  // A seat that is taken twice shows another run with the same hash.
  std::map<SeatId, int> runs;
  std::map<std::pair<std::uint64_t, int>, std::size_t> first_in_comm;
  std::map<std::string, std::size_t> first_with_name;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    std::set<SeatId> seats;
    for (const Capture* capture : processes[index])
      for (const Member& member : capture->members) seats.emplace(member.comm, member.rank);
    if (seats.empty())
      leader[index] = first_with_name.try_emplace(processes[index].front()->job, index).first->second;
    for (const SeatId& seat : seats) {
      const std::size_t other =
          root(first_in_comm.try_emplace({seat.first, runs[seat]++}, index).first->second);
      const std::size_t own = root(index);
      leader[std::max(own, other)] = std::min(own, other);
    }
  }
  for (std::size_t index = 0; index < processes.size(); ++index) leader[index] = root(index);
  return leader;
}

void absorb(Seat& seat, Member&& later) {
  seat.ranks = std::max(seat.ranks, later.ranks);
  seat.viewer_pid = std::min(seat.viewer_pid, later.viewer_pid);
  seat.ops.insert(seat.ops.end(), later.ops.begin(), later.ops.end());
  later.ops = std::vector<Op>();
  std::ranges::move(later.connections, std::back_inserter(seat.connections));
  if (!later.open.empty()) seat.open = std::move(later.open);
  seat.last_progress = std::max(seat.last_progress, later.last_progress);
  // Captures may overlap, and sums cannot be told apart by time, so these stay right only as shares.
  add_waits(seat.waits, later.waits);
}

// Of the records of one operation, the one that knows most stays.
void order_ops(Seat& seat) {
  std::ranges::sort(seat.ops, [](const Op& left, const Op& right) {
    if (const auto order = left.key() <=> right.key(); std::is_neq(order)) return std::is_lt(order);
    const auto ignorance = [](const Op& op) {
      return std::tuple(op.shape->only_position, op.shape->is_open(), -op.end());
    };
    return ignorance(left) < ignorance(right);
  });
  const auto same = [](const Op& left, const Op& right) {
    const bool numbers_repeat = left.shape->flags & flag::kCopyEngine;
    return left.key() == right.key() && (!numbers_repeat || std::abs(left.call - right.call) < kMicrosecond);
  };
  seat.ops.erase(std::unique(seat.ops.begin(), seat.ops.end(), same), seat.ops.end());
}

void add_process(Job& job, const Captures& captures) {
  Process& process =
      job.processes.emplace_back(Process{job.processes.size(), {captures.begin(), captures.end()}});
  std::map<SeatId, Seat*> seats;
  for (Capture* capture : captures) {
    process.traced.push_back({capture->first_event, capture->last_event});
    process.dropped = std::max(process.dropped, capture->dropped);
    for (Member& member : capture->members) {
      if (Seat*& seat = seats[{member.comm, member.rank}])
        absorb(*seat, std::move(member));
      else
        seat = &job.seats.emplace_back(Seat{std::move(member)});
    }
  }
  process.traced = united(process.traced);

  // A process with several GPUs has several seats in a communicator. NCCL does not say which GPU has
  // which, so they are taken to be in the same order in each.
  const Rank blank{process.identity().rank, &process};
  std::vector<Rank*> ranks{&job.ranks.emplace_back(blank)};
  std::map<std::uint64_t, std::size_t> seen;
  for (const auto& [id, seat] : seats) {
    const std::size_t gpu = seen[id.first]++;
    if (gpu == ranks.size()) ranks.push_back(&job.ranks.emplace_back(blank));
    seat->owner = ranks[gpu];
    ranks[gpu]->seats.push_back(seat);
    order_ops(*seat);
  }
}

void add_comms(Job& job) {
  std::map<std::uint64_t, std::multimap<int, Seat*>> seats;
  for (Seat& seat : job.seats) seats[seat.comm].emplace(seat.rank, &seat);
  for (const auto& [hash, by_rank] : seats) {
    Comm& comm = job.comms.emplace_back(Comm{hash});
    for (const auto& [rank, seat] : by_rank) {
      seat->communicator = &comm;
      if (comm.seat(rank)) continue;  // only a damaged file gives two processes of a job one seat
      comm.seats.push_back(seat);
      // Up to NCCL 2.26 only the peers show how large it is.
      comm.size = std::max({comm.size, seat->ranks, rank + 1});
      for (const ConnectionSteps& steps : seat->connections)
        comm.size = std::max(comm.size, steps.connection.peer + 1);
      for (const OpenWork& work : seat->open)
        if (work.connection) comm.size = std::max(comm.size, work.connection->peer + 1);
    }
    add_links(comm, job.links);
  }
}

// The widest communicator numbers the ranks. If it leaves some out, the launcher's numbers serve.
void number_ranks(Job& job) {
  const auto width = [](const Comm& comm) {
    return std::tuple(comm.size, comm.seats.size(),
                      -static_cast<std::int64_t>(comm.seats.front()->viewer_pid));
  };
  std::set<int> launched;
  for (const Rank& rank : job.ranks) {
    launched.insert(rank.number);
    job.size = std::max(job.size, rank.process->identity().world_size);
  }
  if (job.comms.empty()) return;
  const Comm& widest = *std::ranges::max_element(job.comms, {}, width);
  const bool launcher_knows = launched.size() == job.ranks.size() && !launched.contains(-1);
  if (widest.seats.size() < job.ranks.size() && launcher_knows) return;
  job.world = &widest;
  job.size = widest.size;
  for (const Seat* seat : widest.seats) seat->owner->number = seat->rank;
}

void add_jobs(const std::vector<Captures>& processes, std::deque<Job>& jobs) {
  const std::vector<std::size_t> leaders = find_jobs(processes);
  std::map<std::size_t, Job*> by_leader;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    Job*& job = by_leader[leaders[index]];
    if (!job) job = &jobs.emplace_back();
    if (job->name.empty()) job->name = processes[index].front()->job;
    add_process(*job, processes[index]);
  }
}

}  // namespace

std::deque<Job> assemble_jobs(std::vector<Capture>& captures) {
  std::deque<Job> jobs;
  for (const bool sampled : {true, false}) add_jobs(by_process(captures, sampled), jobs);
  for (Job& job : jobs) {
    add_comms(job);
    number_ranks(job);
  }
  return jobs;
}

}  // namespace ringside::cli
