// Work on NVLink has no open operation without GPU stamps. A rank then waits in the first call that a peer
// has not made.
#include <algorithm>

#include "analysis/detect/hang_parts.h"
#include "common/model/summary.h"

namespace ringside::analysis {
namespace {

// A rank's last calls, of which none can be missing from its records. Oldest first.
using LatestCalls = std::map<const Rank*, std::vector<RankOp>>;

LatestCalls latest_calls(const Job& job) {
  LatestCalls latest;
  for (const Rank& rank : job.ranks) {
    std::vector<RankOp>& calls = latest[&rank];
    for (const CommMember* member : rank.members)
      for (const Op& op : member->ops)
        if (op.replay() == 0 && !(op.shape->flags & (flag::kGraph | flag::kCopyEngine)))
          calls.push_back({member, &op});
    const auto time_of_call = [](const RankOp& one) { return one.op->call; };
    const auto first = calls.end() - std::min<std::ptrdiff_t>(std::ssize(calls), kLatestCallsKept);
    std::ranges::nth_element(calls, first, {}, time_of_call);
    calls.erase(calls.begin(), first);
    std::ranges::sort(calls, {}, time_of_call);
  }
  return latest;
}

bool lacks(const CommMember& peer, const OpKey& key, const std::vector<RankOp>& latest) {
  if (peer.has_reached(key) || peer.owner->process->dropped > 0) return false;
  if (std::ranges::any_of(latest, [](const RankOp& own) { return own.op->shape->is_open(); })) return false;
  const auto is_of_series = [&](const RankOp& own) {
    OpKey earlier = own.op->key();
    earlier.number = key.number;
    return own.member == &peer && earlier == key;
  };
  // If only the map's state has its last call, those before it are not known.
  if (!latest.empty() && latest.back().op->shape->only_position) return is_of_series(latest.back());
  return std::ranges::any_of(latest, is_of_series) || (key.number == 0 && latest.size() < kLatestCallsKept);
}

bool is_unanswered(const RankOp& own, const LatestCalls& latest) {
  const CommMember* member = own.member;
  const Op* op = own.op;
  if (op->shape->source != Source::kEnqueueOnly || !member->communicator->miscounted.empty()) return false;
  const OpKey key = op->key().seen_from_peer(member->rank);
  const auto lacks_it = [&](const CommMember* peer) {
    return peer != member && (!op->shape->is_p2p() || peer->rank == op->shape->peer) &&
           lacks(*peer, key, latest.at(peer->owner));
  };
  // A bare Broadcast shows no wait in the network either, and all wait for its root.
  const CommMember* root =
      op->shape->is_bare_broadcast() ? member->communicator->member(op->shape->peer) : nullptr;
  return (root && lacks_it(root)) || std::ranges::any_of(member->siblings(), lacks_it);
}

// A first operation of a kind also makes connections.
double longest_pause_between(const std::vector<RankOp>& calls) {
  Nanos longest = 0;
  for (std::size_t index = 1; index < calls.size(); ++index)
    if (const Op& before = *calls[index - 1].op, &op = *calls[index].op;
        before.number != 0 && op.number != 0 && op.task != 0)
      longest = std::max(longest, op.call - before.call);
  return static_cast<double>(longest);
}

// Traces end at different times, so only a map or a dump shows that no later call was made.
Nanos last_seen_whole(const Process& process) {
  return std::max(process.last_written(CaptureType::kMap), process.last_written(CaptureType::kDump));
}

// What is merely queued may be behind a Broadcast, which shows no more than work with no stamps does.
bool shows_a_wait(const Rank& rank) {
  const bool may_be_queued = may_wait_in_broadcast(rank);
  return std::ranges::any_of(rank.members, [&](const CommMember* member) {
    const auto shows_it = [&](const Op& op) {
      return op.shape->is_open() &&
             (op.shape->is_in_call() ||
              (may_be_queued ? is_on_gpu(*member, op) : op.shape->source != Source::kEnqueueOnly));
    };
    return (!may_be_queued && !member->open.empty()) || std::ranges::any_of(member->ops, shows_it);
  });
}

}  // namespace

UnansweredCalls::UnansweredCalls(const Job& job) {
  const auto is_seen = [](const Process& process) { return last_seen_whole(process) != 0; };
  if (!std::ranges::all_of(job.processes, is_seen) || std::ranges::any_of(job.ranks, shows_a_wait)) return;
  const LatestCalls latest = latest_calls(job);
  Nanos last_call = 0;
  for (const auto& [rank, calls] : latest)
    for (const RankOp& own : calls)
      // A map does not say when what is open was called.
      last_call =
          std::max(last_call, own.op->shape->from_map && own.op->task == 0 ? own.op->arrival : own.op->call);
  const bool reported = std::ranges::any_of(job.processes, has_reported_a_hang);
  for (const Rank& rank : job.ranks) {
    const std::vector<RankOp>& calls = latest.at(&rank);
    const Nanos until = last_seen_whole(*rank.process);
    const auto quiet = static_cast<double>(until - last_call);
    // The latest calls are summarized only once a process has been quiet for a while.
    if (quiet < patience_for(longest_pause_between(calls), reported) + (reported ? 0 : 2 * kSummaryDelay))
      continue;
    const auto first =
        std::ranges::find_if(calls, [&](const RankOp& own) { return is_unanswered(own, latest); });
    if (first == calls.end()) continue;
    Shape shape = *first->op->shape;
    shape.flags |= flag::kUnfinished;
    Op& waiting = ops_.emplace_back(*first->op);
    waiting.shape = shapes_.keep(shape);
    waiting.span(waiting.call, until);
    stuck_ops_.push_back({{first->member, &waiting}, quiet, /*on_gpu=*/true, reported});
  }
}

}  // namespace ringside::analysis
