// Works out a job's ranks, communicators and links from its records.
#include <algorithm>

#include "analysis/job/parts.h"

namespace ringside::analysis {
namespace {

void sum_up_captures(Process& process) {
  std::vector<Period> traced;
  process.dropped = 0;
  for (const CaptureHeader& capture : process.captures) {
    const bool has_gaps = capture.type == CaptureType::kSummaries;
    traced.push_back({has_gaps ? capture.last_event : capture.first_event, capture.last_event});
    traced.insert(traced.end(), capture.covered.begin(), capture.covered.end());
    process.dropped = std::max(process.dropped, capture.dropped);
  }
  process.traced = united(std::move(traced));
  // Sampling went on between one batch of samples and the next.
  if (process.is_sampled()) process.traced = {{process.traced.front().start, process.traced.back().end}};
  std::vector<Period> watched = process.traced;
  for (const CaptureHeader& capture : process.captures)
    watched.insert(watched.end(), capture.watched.begin(), capture.watched.end());
  process.watched = united(std::move(watched));
}

// A process with several GPUs has several ranks in a communicator. NCCL does not say which GPU has which, so
// they are taken to be in the same order in each.
void add_ranks(Process& process, std::deque<Rank>& ranks) {
  const Rank blank{process.identity().rank, &process};
  const std::size_t first = ranks.size();
  ranks.push_back(blank);
  std::size_t gpu = 0;
  const CommMember* previous = nullptr;
  for (CommMember& member : process.members) {
    gpu = previous && previous->comm == member.comm ? gpu + 1 : 0;
    if (first + gpu == ranks.size()) ranks.push_back(blank);
    member.owner = &ranks[first + gpu];
    member.owner->members.push_back(&member);
    previous = &member;
  }
}

std::vector<int> network_peers_of(const CommMember& member) {
  std::vector<int> peers =
      transformed(member.connections, [](const auto& entry) { return entry.first.peer; });
  for (const OpenWork& work : member.open)
    if (work.connection) peers.push_back(work.connection->peer);
  return peers;
}

// With multi-node NVLink, NCCL counts fewer nodes than there are hosts. It does not say which host is in
// which, so they are taken to be of one size, and in the order of the ranks. Empty unless hosts share a node.
std::map<std::string, std::string> first_hosts_of_domains(const Comm& comm) {
  std::set<std::string> hosts;
  int count = 0;
  for (const CommMember* member : comm.members) {
    hosts.insert(member->host());
    count = std::max(count, member->nodes);
  }
  if (count == 0 || count >= std::ssize(hosts)) return {};
  std::map<int, std::string> first_hosts;
  std::map<std::string, std::string> domains;
  for (const CommMember* member : comm.members) {
    const auto domain = static_cast<int>(std::int64_t{member->rank} * count / comm.size);
    domains.try_emplace(member->host(), first_hosts.try_emplace(domain, member->host()).first->second);
  }
  return domains;
}

// A host is a node, unless NCCL was told to use the network within it, or NVLink reaches beyond it.
std::vector<std::vector<CommMember*>> nodes_of(const Comm& comm,
                                               const std::multimap<int, CommMember*>& members) {
  std::set<std::string> divided;
  for (const CommMember* member : comm.members) {
    if (member->nodes == comm.size) divided.insert(member->host());
    for (const int rank : network_peers_of(*member))
      if (comm.member(rank) && comm.member(rank)->host() == member->host()) divided.insert(member->host());
  }
  const std::map<std::string, std::string> domains = first_hosts_of_domains(comm);
  std::map<std::pair<std::string, int>, std::size_t> numbers;
  std::vector<std::vector<CommMember*>> nodes;
  for (const auto& [rank, member] : members) {
    const auto domain = domains.find(member->host());
    const std::string& host = domain == domains.end() ? member->host() : domain->second;
    const auto [place, is_new] =
        numbers.try_emplace({host, divided.contains(member->host()) ? rank : -1}, nodes.size());
    if (is_new) nodes.emplace_back();
    member->node = place->second;
    nodes[member->node].push_back(member);
  }
  return nodes;
}

void add_comms(Job& job) {
  std::map<std::uint64_t, std::multimap<int, CommMember*>> members;
  for (Process& process : job.processes)
    for (CommMember& member : process.members) members[member.comm].emplace(member.rank, &member);
  job.comms.reserve(members.size());
  for (const auto& [hash, by_rank] : members) {
    Comm& comm = job.comms.emplace_back(Comm{hash});
    for (const auto& [rank, member] : by_rank) {
      member->communicator = &comm;
      if (comm.member(rank)) continue;  // only a damaged file gives two processes of a job one rank
      comm.members.push_back(member);
      comm.size = std::max({comm.size, member->ranks, rank + 1});
      // Up to NCCL 2.26 only the peers show how large a communicator is.
      for (const int peer : network_peers_of(*member)) comm.size = std::max(comm.size, peer + 1);
    }
    const std::vector<std::vector<CommMember*>> nodes = nodes_of(comm, by_rank);
    if (nodes.size() < comm.members.size() && !job.is_sampled())
      comm.miscounted = miscounted_among(comm.members);
    std::vector<CommMember*> all;
    for (const std::vector<CommMember*>& node : nodes) {
      comm.nodes.emplace_back(node.begin(), node.end());
      all.insert(all.end(), node.begin(), node.end());
      // It needs one clock.
      if (node.size() > 1 && !job.is_sampled() && is_on_one_host(comm.nodes.back()))
        share_arrivals_in_node(node, job.names, job.shapes);
    }
    if (!job.is_sampled() && std::ssize(all) == comm.size) infer_broadcasts(all, job.shapes);
    add_links(comm, job.links);
  }
}

}  // namespace

// Before ABI 5 a rank counts only the graph replays that it reports. Whether it has network work in a
// collective, and so reports it, depends on the collective's size.
std::set<Name> miscounted_among(std::span<const CommMember* const> members) {
  std::map<Name, std::map<const CommMember*, std::set<std::uint64_t>>> sizes;
  for (const CommMember* member : members)
    for (const Op& op : member->ops)
      if (op.replay() > 0 && !(op.shape->flags & flag::kGraph))
        sizes[op.shape->function][member].insert(op.shape->bytes);
  std::set<Name> functions;
  for (const auto& [function, by_member] : sizes)
    for (const auto& [member, own] : by_member)
      if (own != by_member.begin()->second) functions.insert(function);
  return functions;
}

void Job::connect() {
  name.clear();
  size = 0;
  ranks.clear();
  comms.clear();
  links.clear();
  world = nullptr;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    Process& process = processes[index];
    process.index = index;
    if (name.empty()) name = process.identity().job;
    sum_up_captures(process);
    add_ranks(process, ranks);
  }
  add_comms(*this);
  number_ranks(*this);
}

}  // namespace ringside::analysis
