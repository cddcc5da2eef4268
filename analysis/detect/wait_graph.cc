#include "analysis/detect/wait_graph.h"

#include <algorithm>

#include "analysis/detect/detectors.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostWaits = 32;

}  // namespace

void WaitGraph::add(const RankOp& waiter, int awaited_rank) {
  const auto [member, op] = waiter;
  const bool is_p2p = op->shape->is_p2p();
  const auto [place, is_new] = meetings_.try_emplace(
      {member->comm, is_p2p ? OpKey() : op->key(), is_p2p ? awaited_rank : -1}, Meeting{waiter});
  Meeting& meeting = place->second;
  meeting.waiting.insert(member->owner->number);
  meeting.awaited.insert(awaited_rank);
  if (!is_new || is_p2p) return;
  for (const CommMember* other : member->communicator->members)
    if (other->has_reached(op->key())) meeting.waiting.insert(other->owner->number);
}

std::vector<Hang::Wait> WaitGraph::waits(const std::set<int>& suspects, const Job& job) const {
  std::vector<const Meeting*> unlisted;
  unlisted.reserve(meetings_.size());
  for (const auto& [key, meeting] : meetings_) unlisted.push_back(&meeting);
  std::vector<Hang::Wait> waits;
  for (std::set<int> reached = suspects; !unlisted.empty() && waits.size() < kMostWaits;) {
    auto next = std::ranges::find_if(unlisted, [&](const Meeting* meeting) {
      return std::ranges::any_of(meeting->awaited, [&](int rank) { return reached.contains(rank); });
    });
    if (next == unlisted.end()) next = unlisted.begin();
    const Meeting& meeting = **next;
    Hang::Wait wait{.op = named(*meeting.first.op, job),
                    .comm = named(*meeting.first.member->communicator),
                    .for_ranks = {meeting.awaited.begin(), meeting.awaited.end()}};
    std::ranges::set_difference(meeting.waiting, meeting.awaited, std::back_inserter(wait.ranks));
    reached.insert(wait.ranks.begin(), wait.ranks.end());
    if (!wait.ranks.empty()) waits.push_back(std::move(wait));
    unlisted.erase(next);
  }
  return waits;
}

}  // namespace ringside::analysis
