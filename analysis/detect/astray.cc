// Where ranks wait for each other, tells those that left the common path from those that kept to it.
#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hang_parts.h"
#include "common/base/percentile.h"
#include "common/model/summary.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLastCalls = 3;

// Where ranks wait together: one collective, or a communicator's sends and receives.
using Meeting = std::pair<const Comm*, OpKey>;

Meeting meeting_of(const RankOp& rank_op) {
  return {rank_op.member->communicator, rank_op.op->shape->is_p2p() ? OpKey() : rank_op.op->key()};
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

// Oldest first, up to the one that it is stuck in.
std::vector<RankOp> calls_of(const Rank& rank) {
  std::vector<RankOp> calls;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops) calls.push_back({member, &op});
  std::ranges::stable_sort(calls, {}, [](const RankOp& call) { return call.op->call; });
  const auto stuck =
      std::ranges::find_if(calls, [](const RankOp& call) { return call.op->shape->is_open(); });
  if (stuck != calls.end()) calls.erase(stuck + 1, calls.end());
  return calls;
}

// The part of its calls, counted back from the last, that it has made in that order before. It is the longest
// border of any prefix of the reversed calls, as Knuth, Morris and Pratt find it.
double repeated_part(const Rank& rank) {
  std::vector<std::tuple<const CommMember*, Name, int>> calls;
  for (const auto& [member, op] : calls_of(rank))
    if (!op->shape->only_position) calls.emplace_back(member, op->shape->function, op->shape->peer);
  if (calls.empty()) return 0;
  std::ranges::reverse(calls);
  std::vector<std::size_t> border(calls.size());
  for (std::size_t at = 1, length = 0; at < calls.size(); border[at++] = length) {
    while (length > 0 && calls[at] != calls[length]) length = border[length - 1];
    length += calls[at] == calls[length];
  }
  return static_cast<double>(std::ranges::max(border)) / static_cast<double>(calls.size());
}

// Training repeats itself, so the ranks that merely wait have done all this before.
std::set<const Rank*> breaking_with_their_past(const std::map<const Rank*, RankOp>& stuck_in) {
  std::map<const Rank*, double> parts;
  for (const auto& [rank, rank_op] : stuck_in) parts[rank] = repeated_part(*rank);
  const double least = percentile(values_of(parts), 50) / 2.0;
  std::set<const Rank*> broken;
  for (const auto& [rank, part] : parts)
    if (part < least) broken.insert(rank);
  return broken;
}

}  // namespace

Astray astray_in_deadlock(const std::vector<StuckOp>& stuck_ops, const std::vector<Suspect>& suspects) {
  std::map<const Rank*, RankOp> stuck_in;
  for (const StuckOp& stuck : stuck_ops) {
    if (!stuck.on_gpu) continue;
    RankOp& oldest = stuck_in.try_emplace(stuck.rank_op.member->owner, stuck.rank_op).first->second;
    if (stuck.rank_op.op->call < oldest.op->call) oldest = stuck.rank_op;
  }
  std::set<std::pair<Meeting, Meeting>> between_meetings;
  for (const Suspect& one : suspects)
    if (one.cause == Hang::Cause::kDeadlock)
      between_meetings.emplace(meeting_of(one.stuck->rank_op), meeting_of(stuck_in.at(one.rank)));
  const std::set<Meeting> circles = in_circles(std::move(between_meetings));
  if (circles.empty()) return {};
  std::set<const Rank*> broken = breaking_with_their_past(stuck_in);
  std::erase_if(broken, [&](const Rank* rank) { return !circles.contains(meeting_of(stuck_in.at(rank))); });
  if (!broken.empty()) return {broken, true};
  std::map<Meeting, std::set<const Rank*>> present;
  for (const auto& [rank, rank_op] : stuck_in)
    if (circles.contains(meeting_of(rank_op))) present[meeting_of(rank_op)].insert(rank);
  std::map<std::size_t, std::set<const Rank*>> by_count;
  for (auto& [meeting, ranks] : present) by_count[ranks.size()].merge(ranks);
  return {by_count.begin()->second};
}

std::set<const Rank*> extra_callers(const RankOp& call, const std::set<const Rank*>& absent) {
  const Comm& comm = *call.member->communicator;
  std::set<const Rank*> callers;
  std::set<std::string_view> calling_hosts, absent_hosts;
  int others = 0;
  for (const CommMember* member : comm.members) {
    if (member->has_reached(call.op->key())) {
      callers.insert(member->owner);
      calling_hosts.insert(member->host());
    }
    if (absent.contains(member->owner)) absent_hosts.insert(member->host());
    others += absent.contains(member->owner);
  }
  // All the ranks of one host can stop for one reason.
  const bool are_widespread = absent_hosts.size() > calling_hosts.size() || is_on_one_host(comm.members);
  if (call.op->shape->is_p2p() || 2 * others <= comm.size || !are_widespread) return {};
  return callers;
}

std::optional<Hang::Divergence> first_divergence(const Rank& rank, const Rank& other, const Job& job) {
  const auto shared_calls = [](const Rank& caller, const Rank& peer) {
    std::vector<RankOp> calls = calls_of(caller);
    std::erase_if(calls, [&](const RankOp& call) {
      return call.op->shape->is_p2p() || call.op->shape->only_position ||
             std::ranges::count(peer.members, call.member->communicator, &CommMember::communicator) == 0;
    });
    calls.erase(calls.begin(), calls.end() - std::min<std::ptrdiff_t>(std::ssize(calls), kLatestCallsKept));
    return calls;
  };
  const std::vector<RankOp> own = shared_calls(rank, other), others = shared_calls(other, rank);
  const auto are_one = [](const RankOp& one, const RankOp& two) {
    return meeting_of(one) == meeting_of(two);
  };
  const auto first = std::ranges::find_first_of(own, others, are_one);
  if (first == own.end()) return std::nullopt;
  const auto same = std::ranges::find(others, meeting_of(*first), meeting_of);
  const auto [mine, theirs] = std::mismatch(first, own.end(), same, others.end(), are_one);
  if (mine == own.end() || theirs == others.end()) return std::nullopt;
  const auto lacks_record_of = [](const RankOp& call, const Rank& of) {
    const CommMember* member =
        *std::ranges::find(of.members, call.member->communicator, &CommMember::communicator);
    return member->has_reached(call.op->key()) && !member->find(call.op->key());
  };
  if (lacks_record_of(*mine, other) || lacks_record_of(*theirs, rank)) return std::nullopt;
  return Hang::Divergence{named(*mine, job), named(*theirs, job), other.number};
}

Hang::Call named(const RankOp& call, const Job& job) {
  return {named(*call.op, job), named(*call.member->communicator)};
}

Hang::LastCalls last_calls_of(const Rank& rank, const Job& job) {
  const std::vector<RankOp> calls = calls_of(rank);
  return {rank.number, transformed(std::span(calls).last(std::min(kLastCalls, calls.size())),
                                   [&](const RankOp& call) { return named(call, job); })};
}

}  // namespace ringside::analysis
