#include "analysis/detect/astray.h"

#include <algorithm>

#include "analysis/detect/detectors.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLastCalls = 3;

// Where ranks wait together: one collective, or a communicator's sends and receives.
using Meeting = std::pair<const Comm*, OpKey>;

Meeting meeting_of(const RankOp& rank_op) {
  return {rank_op.member->communicator, rank_op.op->shape->is_p2p() ? OpKey() : rank_op.op->key()};
}

std::size_t hosts_of(const std::set<const Rank*>& ranks) {
  std::set<std::string> hosts;
  for (const Rank* rank : ranks) hosts.insert(rank->process->identity().host);
  return hosts.size();
}

// Drops the meetings that nobody in the rest waits for, until only circles and what they wait for are left.
std::set<Meeting> in_circles(std::set<std::pair<Meeting, Meeting>> waits) {
  while (true) {
    std::set<Meeting> awaited;
    for (const auto& [from, to] : waits) awaited.insert(to);
    if (std::erase_if(waits, [&](const auto& wait) { return !awaited.contains(wait.first); }) == 0)
      return awaited;
  }
}

}  // namespace

std::set<const Rank*> astray_in_deadlock(const std::vector<StuckOp>& stuck_ops,
                                         const std::vector<WaitFor>& waits) {
  std::map<const Rank*, RankOp> stuck_in;
  for (const StuckOp& stuck : stuck_ops) {
    if (!stuck.on_gpu) continue;
    RankOp& oldest = stuck_in.try_emplace(stuck.rank_op.member->owner, stuck.rank_op).first->second;
    if (stuck.rank_op.op->call < oldest.op->call) oldest = stuck.rank_op;
  }
  std::set<std::pair<Meeting, Meeting>> between_meetings;
  for (const auto& [waiter, absent] : waits)
    between_meetings.emplace(meeting_of(waiter->rank_op), meeting_of(stuck_in.at(absent)));
  const std::set<Meeting> circles = in_circles(std::move(between_meetings));
  std::map<Meeting, std::set<const Rank*>> present;
  for (const auto& [rank, rank_op] : stuck_in)
    if (circles.contains(meeting_of(rank_op))) present[meeting_of(rank_op)].insert(rank);
  std::map<std::size_t, std::set<const Rank*>> by_count;
  for (auto& [meeting, ranks] : present) by_count[ranks.size()].merge(ranks);
  return by_count.size() > 1 ? by_count.begin()->second : std::set<const Rank*>();
}

std::set<const Rank*> extra_callers(const RankOp& call, const std::set<const Rank*>& absent) {
  const Comm& comm = *call.member->communicator;
  std::set<const Rank*> callers, others, all;
  for (const CommMember* member : comm.members) {
    all.insert(member->owner);
    if (member->has_reached(call.op->key())) callers.insert(member->owner);
    if (absent.contains(member->owner)) others.insert(member->owner);
  }
  // All the ranks of one host can stop for one reason.
  const bool are_widespread = hosts_of(others) > hosts_of(callers) || hosts_of(all) == 1;
  if (call.op->shape->is_p2p() || 2 * std::ssize(others) <= comm.size || !are_widespread) return {};
  return callers;
}

Hang::LastCalls last_calls_of(const Rank& rank, const Job& job) {
  std::vector<RankOp> calls;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops) calls.push_back({member, &op});
  std::ranges::stable_sort(calls, {}, [](const RankOp& call) { return call.op->call; });
  auto end = std::ranges::find_if(calls, [](const RankOp& call) { return call.op->shape->is_open(); });
  if (end != calls.end()) ++end;
  Hang::LastCalls last{rank.number};
  for (const auto& [member, op] :
       std::span(calls.begin(), end).last(std::min<std::size_t>(kLastCalls, end - calls.begin())))
    last.calls.push_back({named(*op, job), named(*member->communicator)});
  return last;
}

}  // namespace ringside::analysis
