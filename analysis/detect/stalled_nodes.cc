// Finds the node that holds up a collective which every rank has called.
#include <algorithm>

#include "analysis/detect/hang_parts.h"
#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {
namespace {

// A node's open sends on one channel.
struct OpenSends {
  std::uint64_t bytes_done = 0;
  bool wait_for_gpu = true, are_queued = false;
};

using Channels = std::map<int, std::map<std::size_t, OpenSends>>;

// A broadcast or a reduce is a chain, in which a node that waits for data has none to send.
void excuse_starved(const Comm& comm, const Op& collective, Channels& channels) {
  for (const CommMember* member : comm.members) {
    for (const OpenWork& work : member->open) {
      if (!is_receive_of(work, collective) || work.waiting_for != kWireWait) continue;
      std::map<std::size_t, OpenSends>& nodes = channels[work.connection->channel];
      if (nodes.contains(member->node) && nodes[member->node].bytes_done >= work.bytes_done)
        nodes.erase(member->node);
    }
  }
}

// In a tree, a node that leaves data unread and awaits no more than its parent's has all that it needs.
bool has_data_of_all_children(const std::vector<const CommMember*>& node, const Op& collective) {
  std::map<int, std::multiset<Wait>> receives;
  for (const CommMember* member : node)
    for (const OpenWork& work : member->open)
      if (is_receive_of(work, collective)) receives[work.connection->channel].insert(work.waiting_for);
  return std::ranges::any_of(receives, [](const auto& channel) {
    return channel.second.contains(kGpuWait) && channel.second.count(kWireWait) <= 1;
  });
}

// Of several in a ring, the others may wait for the first in a Broadcast.
std::set<std::size_t> first_nodes_in_broadcast(const Comm& comm, std::set<std::size_t> nodes) {
  std::set<const Rank*> ranks;
  for (const CommMember* member : comm.members)
    if (nodes.contains(member->node)) ranks.insert(member->owner);
  const std::set<const Rank*> first = first_in_broadcast(ranks);
  for (const CommMember* member : comm.members)
    if (!first.contains(member->owner)) nodes.erase(member->node);
  return nodes;
}

}  // namespace

// Every node's sends come to wait for its own GPUs, as these wait for data. But a sound node adds its own
// data to what it got, so it has sent more. In a tree the parents of the stalled node have sent nothing
// either, but they are leaves on other channels.
std::set<std::size_t> stalled_nodes(const Comm& comm, const Op& collective) {
  Channels channels;
  for (const CommMember* member : comm.members) {
    for (const OpenWork& work : member->open) {
      if (!is_send_of(work, collective)) continue;
      OpenSends& sends = channels[work.connection->channel][member->node];
      sends.bytes_done = std::max(sends.bytes_done, work.bytes_done);
      sends.wait_for_gpu &= work.waiting_for == kGpuWait;
      sends.are_queued |= work.waiting_for == kQueueWait;
    }
  }
  // A send that is queued, as behind a Broadcast, does not show what its GPU has done.
  std::erase_if(channels, [](const auto& channel) {
    return std::ranges::any_of(channel.second, [](const auto& node) { return node.second.are_queued; });
  });
  if (!involves_all(collective.shape->function)) excuse_starved(comm, collective, channels);
  std::map<std::size_t, int> channels_held_up;
  int most = 0;
  for (const auto& [channel, nodes] : channels) {
    std::uint64_t least = UINT64_MAX;
    for (const auto& [node, sends] : nodes) least = std::min(least, sends.bytes_done);
    for (const auto& [node, sends] : nodes)
      if (sends.wait_for_gpu && sends.bytes_done == least) most = std::max(most, ++channels_held_up[node]);
  }
  std::set<std::size_t> stalled;
  for (const auto& [node, count] : channels_held_up)
    if (count == most) stalled.insert(node);
  if (!collective.shape->in_tree()) return first_nodes_in_broadcast(comm, stalled);
  // With few hosts, a parent may be a leaf on no channel.
  std::set<std::size_t> supplied = stalled;
  std::erase_if(supplied,
                [&](std::size_t node) { return !has_data_of_all_children(comm.nodes[node], collective); });
  return supplied.empty() ? stalled : supplied;
}

}  // namespace ringside::analysis
