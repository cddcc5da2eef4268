#include "analysis/observe/pipelines.h"

#include <algorithm>

#include "analysis/job/groups.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// A stage exchanges with the one before it and the one after. A larger group is an all-to-all.
constexpr std::size_t kMostNeighbours = 2, kLargestStageGroup = 2 * kMostNeighbours;

// A pipeline fills and drains in each step, so a stage has some sends or receives that go alone. The edges of
// a record leave a ring with fewer than this.
constexpr std::ptrdiff_t kLeastOneWayOps = 5;

// As in the ring of context parallelism.
bool only_exchanges(const CommMember& member) {
  const auto is_whole = [](const Op* op) { return op->shape->is_p2p() && op->shape->is_timed(); };
  const auto sends = [](const Op* op) { return op->shape->function == Name::kSend; };
  std::ptrdiff_t in_exchanges = 0;
  for_each_group(member, [&](std::span<const Op* const> group) {
    if (std::ranges::any_of(group, sends) && !std::ranges::all_of(group, sends))
      in_exchanges += std::ranges::count_if(group, is_whole);
  });
  const auto all = std::ranges::count_if(member.ops, [&](const Op& op) { return is_whole(&op); });
  return in_exchanges > 0 && all - in_exchanges < kLeastOneWayOps;
}

Nanos middle_call_of(const Rank& rank) {
  std::vector<Nanos> calls{0};
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops) calls.push_back(op.call);
  return percentile(calls, 50);
}

// A job can also send and receive as it starts, as DTensor does to hand out the weights.
std::set<const Rank*> neighbours_of(const Rank& rank) {
  std::set<const Rank*> neighbours;
  const Nanos middle = middle_call_of(rank);
  for (const CommMember* member : rank.members) {
    if (only_exchanges(*member)) continue;
    std::set<int> peers;
    for (const Op& op : member->ops)
      if (op.shape->is_p2p() && op.shape->group_size <= kLargestStageGroup && op.call >= middle)
        peers.insert(op.shape->peer);
    for (const int peer : peers)
      if (const CommMember* other = member->communicator->member(peer); other && other != member)
        neighbours.insert(other->owner);
  }
  return neighbours;
}

}  // namespace

std::vector<std::vector<const Rank*>> pipeline_stages(const Job& job) {
  std::vector<std::vector<const Rank*>> stages;
  std::set<const Rank*> placed;
  for (const Rank& first : job.ranks) {
    if (!placed.insert(&first).second) continue;
    std::vector<const Rank*> chain{&first};
    for (std::size_t next = 0; next < chain.size(); ++next) {
      const std::set<const Rank*> neighbours = neighbours_of(*chain[next]);
      if (neighbours.empty() || neighbours.size() > kMostNeighbours) return {};
      for (const Rank* neighbour : neighbours)
        if (placed.insert(neighbour).second) chain.push_back(neighbour);
    }
    if (!stages.empty() && stages.size() != chain.size()) return {};
    std::ranges::sort(chain, {}, &Rank::number);
    stages.resize(chain.size());
    for (std::size_t stage = 0; stage < chain.size(); ++stage) stages[stage].push_back(chain[stage]);
  }
  return stages;
}

}  // namespace ringside::analysis
