// Describes a hang: who waits for whom across all communicators, and what the culprit last called.
#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hang_parts.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostWaits = 32;

// A collective; or the sends and receives that wait for one rank.
struct Blocked {
  RankOp first;
  std::set<int> waiting{}, awaited{};
};

std::vector<Blocked> meetings_of(const Suspects& found) {
  std::map<std::tuple<std::uint64_t, OpKey, int>, Blocked> meetings;
  for (const auto& [waiter, awaited] : found.waits) {
    const auto [member, op] = waiter;
    const bool is_p2p = op->shape->is_p2p();
    const auto [place, is_new] = meetings.try_emplace(
        {member->comm, is_p2p ? OpKey() : op->key(), is_p2p ? awaited : -1}, Blocked{waiter});
    place->second.waiting.insert(member->owner->number);
    place->second.awaited.insert(awaited);
    if (!is_new || is_p2p) continue;
    for (const CommMember* other : member->communicator->members)
      if (other->has_reached(op->key())) place->second.waiting.insert(other->owner->number);
  }
  return values_of(std::move(meetings));
}

// Those for the suspects first, and then for the ranks that wait for them, up to a limit.
std::vector<Hang::Wait> in_order(std::vector<Blocked> unlisted, const std::set<int>& suspects,
                                 const Job& job) {
  std::vector<Hang::Wait> listed;
  for (std::set<int> reached = suspects; !unlisted.empty() && listed.size() < kMostWaits;) {
    auto next = std::ranges::find_if(unlisted, [&](const Blocked& meeting) {
      return std::ranges::any_of(meeting.awaited, [&](int rank) { return reached.contains(rank); });
    });
    if (next == unlisted.end()) next = unlisted.begin();
    const Blocked& meeting = *next;
    Hang::Wait wait{.op = named(*meeting.first.op, job),
                    .comm = named(*meeting.first.member->communicator),
                    .for_ranks = {meeting.awaited.begin(), meeting.awaited.end()}};
    std::ranges::set_difference(meeting.waiting, meeting.awaited, std::back_inserter(wait.ranks));
    reached.insert(wait.ranks.begin(), wait.ranks.end());
    if (!wait.ranks.empty()) listed.push_back(std::move(wait));
    unlisted.erase(next);
  }
  return listed;
}

}  // namespace

Finding finding_for(const Suspect& culprit, const Suspects& found, const StuckJob& stuck) {
  using enum Hang::Cause;
  const Job& job = stuck.job;
  const auto [member, op] = culprit.waiter();
  Hang hang{.cause = culprit.cause, .op = named(*op, job), .missing = stuck.missing};
  if (op->shape->is_p2p()) hang.p2p_waiter = member->owner->number;
  if (culprit.receiver) hang.link = {named(*culprit.receiver), culprit.channel};
  std::set<int> suspects;
  for (const Suspect& other : found.suspects)
    if (other.cause == culprit.cause) suspects.insert(other.number);
  hang.waiting = job.numbers_of_ranks([&](const Rank& rank) {
    return found.waiting_unseen.contains(&rank) ||
           (stuck.waits_for_peers.contains(&rank) && stuck.waits_for_peers.at(&rank));
  });
  hang.in_call = job.numbers_of_ranks(
      [&](const Rank& rank) { return stuck.calls.contains(&rank) && !suspects.contains(rank.number); });
  if (const auto call = stuck.calls.find(culprit.rank); call != stuck.calls.end())
    hang.call = named(call->second.rank_op, job);
  hang.broke_with_past = culprit.cause == kDeadlock && found.astray.broke_with_past;
  hang.waits = in_order(meetings_of(found), suspects, job);
  if (culprit.rank && (culprit.cause == kNeverCalled || culprit.cause == kLeft ||
                       culprit.cause == kExtraCall || culprit.cause == kDeadlock)) {
    hang.last_calls.push_back(last_calls_of(*culprit.rank, job));
    const std::vector<const CommMember*>& others = member->communicator->members;
    const auto other = std::ranges::find_if(
        others, [&](const CommMember* one) { return !suspects.contains(one->owner->number); });
    if (other != others.end()) {
      hang.last_calls.push_back(last_calls_of(*(*other)->owner, job));
      hang.divergence = first_divergence(*culprit.rank, *(*other)->owner, job);
    }
  }
  const NamedRank rank = culprit.rank ? named(*culprit.rank) : NamedRank{culprit.number};
  const Nanos until = culprit.stuck->rank_op.op->end();
  return {.rank = culprit.cause == kUnknown || culprit.cause == kUnanswered ? NamedRank() : rank,
          .comm = named(*member->communicator),
          .suspects = {suspects.begin(), suspects.end()},
          .cost_ns = culprit.stuck->quiet,
          .period = {until - static_cast<Nanos>(culprit.stuck->quiet), until},
          .details = std::move(hang)};
}

}  // namespace ringside::analysis
