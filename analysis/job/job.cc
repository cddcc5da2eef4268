#include "analysis/job/job.h"

#include <algorithm>

#include "common/map/reader.h"

namespace ringside::analysis {
namespace {

std::vector<Op>::const_iterator first_from(const CommMember& member, const OpKey& key) {
  return std::ranges::lower_bound(member.ops, key, {}, &Op::key);
}

void for_each_send_and_receive(const Comm& comm, const std::function<void(std::span<const RankOp>)>& visit) {
  for (const CommMember* member : comm.members) {
    for (const Op& op : member->ops) {
      if (!op.shape->is_p2p()) continue;
      const CommMember* peer = comm.member(op.shape->peer);
      const Op* other = peer ? peer->find(op.key().seen_from_peer(member->rank)) : nullptr;
      const std::array<RankOp, 2> ends{{{member, &op}, {peer, other}}};
      if (!other) {
        visit(std::span(ends).first(1));
      } else if (op.shape->function == Name::kSend) {
        visit(ends);
      }
    }
  }
}

}  // namespace

std::span<const Reading> Process::readings_of(Measure measure) const {
  return {std::ranges::lower_bound(readings, measure, {}, &Reading::measure),
          std::ranges::upper_bound(readings, measure, {}, &Reading::measure)};
}

const CaptureHeader* Process::map() const {
  const auto found = std::ranges::find(captures, CaptureType::kMap, &CaptureHeader::type);
  return found == captures.end() ? nullptr : &*found;
}

Nanos Process::last_written(CaptureType type) const {
  Nanos last = 0;
  for (const CaptureHeader& capture : captures)
    if (capture.type == type) last = std::max(last, capture.stopped);
  return last;
}

bool Process::is_alive() const {
  return map() && map()->reason != text_of(Liveness::kExited) && map()->reason != text_of(Liveness::kDead);
}

void Process::add_readings(std::vector<Reading> more) {
  if (more.empty()) return;
  move_to_end(readings, more);
  std::sort(readings.begin(), readings.end());
  readings.erase(std::unique(readings.begin(), readings.end()), readings.end());
}

const std::string& CommMember::host() const { return owner->host(); }

const std::vector<const CommMember*>& CommMember::siblings() const { return communicator->nodes[node]; }

int CommMember::distance_to(int peer) const {
  return (peer - rank + communicator->size) % communicator->size;
}

const Op* CommMember::find(const OpKey& key) const {
  const auto found = first_from(*this, key);
  return found != ops.end() && found->key() == key ? &*found : nullptr;
}

bool CommMember::has_reached(const OpKey& key) const {
  const auto found = first_from(*this, key);
  return found != ops.end() &&
         found->key() == OpKey{key.function, key.counted_apart, key.peer, found->number};
}

bool CommMember::may_be_silent_in(const Op& of_another_rank) const {
  const Shape& wanted = *of_another_rank.shape;
  if (communicator->miscounted.contains(wanted.function)) return true;
  const auto is_like_replay = [&](const Op& op) {
    // From 2.31 the capture itself is reported, with no work.
    return op.replay() > 0 && op.shape->source != Source::kEnqueueOnly &&
           op.shape->function == wanted.function && op.shape->bytes == wanted.bytes;
  };
  return of_another_rank.replay() > 0 && !wanted.is_p2p() && siblings().size() > 1 &&
         std::ranges::none_of(ops, is_like_replay);
}

const CommMember* Comm::member(int rank) const {
  const auto found = std::ranges::lower_bound(members, rank, {}, &CommMember::rank);
  return found != members.end() && (*found)->rank == rank ? *found : nullptr;
}

const Comm* Job::comm(std::uint64_t hash) const {
  const auto found = std::ranges::lower_bound(comms, hash, {}, &Comm::hash);
  return found != comms.end() && found->hash == hash ? &*found : nullptr;
}

std::vector<int> Job::missing_ranks() const {
  std::vector<bool> present(size);
  for (const Rank& rank : ranks)
    if (rank.number >= 0 && rank.number < size) present[rank.number] = true;
  std::vector<int> missing;
  for (int number = 0; number < size; ++number)
    if (!present[number]) missing.push_back(number);
  return missing;
}

std::vector<int> Job::numbers_of_ranks(const std::function<bool(const Rank&)>& is_wanted) const {
  std::vector<int> numbers;
  for (const Rank& rank : ranks)
    if (is_wanted(rank)) numbers.push_back(rank.number);
  std::ranges::sort(numbers);
  return numbers;
}

std::map<GpuTimingState, std::vector<int>> Job::without_gpu_timing() const {
  std::map<GpuTimingState, std::vector<int>> by_reason;
  for (const Rank& rank : ranks) {
    std::set<GpuTimingState> states;
    for (const CommMember* member : rank.members) states.insert(member->gpu_timing);
    for (const GpuTimingState state : states)
      if (is_off(state)) by_reason[state].push_back(rank.number);
  }
  for (auto& [reason, numbers] : by_reason) std::ranges::sort(numbers);
  return by_reason;
}

bool Job::is_one_node() const {
  return std::ranges::all_of(
      comms, [](const Comm& comm) { return comm.nodes.size() == 1 || is_on_one_host(comm.members); });
}

bool is_on_one_host(std::span<const CommMember* const> members) {
  return std::ranges::all_of(members,
                             [&](const CommMember* one) { return one->host() == members.front()->host(); });
}

std::vector<const Rank*> Job::first_rank_of_each_process() const {
  std::vector<const Rank*> firsts;
  for (const Rank& rank : ranks)
    if (firsts.empty() || firsts.back()->process != rank.process) firsts.push_back(&rank);
  return firsts;
}

void for_each_collective(const Comm& comm, const std::function<void(std::span<const RankOp>)>& visit) {
  for_each_send_and_receive(comm, visit);
  std::vector<RankOp> cursors, rank_ops;
  for (const CommMember* member : comm.members) cursors.push_back({member, member->ops.data()});
  while (true) {
    std::erase_if(cursors, [](RankOp& cursor) {
      const Op* const end = cursor.member->ops.data() + cursor.member->ops.size();
      while (cursor.op != end && cursor.op->shape->is_p2p()) ++cursor.op;
      return cursor.op == end;
    });
    if (cursors.empty()) return;
    const OpKey key =
        std::ranges::min(cursors, {}, [](const RankOp& cursor) { return cursor.op->key(); }).op->key();
    rank_ops.clear();
    for (RankOp& cursor : cursors)
      if (cursor.op->key() == key) rank_ops.push_back({cursor.member, cursor.op++});
    // A copy engine's number counts something else, so its operations cannot be paired.
    const std::size_t together = key.counted_apart & flag::kCopyEngine ? 1 : rank_ops.size();
    for (std::size_t first = 0; first < rank_ops.size(); first += together)
      visit(std::span(rank_ops).subspan(first, together));
  }
}

}  // namespace ringside::analysis
