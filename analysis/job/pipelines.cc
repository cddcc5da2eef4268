#include "analysis/job/pipelines.h"

#include <algorithm>

namespace ringside::analysis {
namespace {

// A stage exchanges with the one before it and the one after. A larger group is an all-to-all.
constexpr std::size_t kMostNeighbours = 2, kLargestStageGroup = 2 * kMostNeighbours;

std::set<const Rank*> neighbours_of(const Rank& rank) {
  std::set<const Rank*> neighbours;
  for (const CommMember* member : rank.members) {
    std::set<int> peers;
    for (const Op& op : member->ops)
      if (op.shape->is_p2p() && op.shape->group_size <= kLargestStageGroup) peers.insert(op.shape->peer);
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
