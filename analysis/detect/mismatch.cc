#include <algorithm>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

struct Disagreement {
  Mismatch::Term about;
  std::vector<RankOp> rank_ops;
};

// The function, bytes, datatype, root, algorithm and protocol.
using Terms = std::tuple<Name, std::uint64_t, Name, int, Name, Name>;

// A send and its receive need only agree on the bytes.
Terms terms_of(const Op& op) {
  const Shape& shape = *op.shape;
  if (shape.is_p2p()) return {Name::kSend, shape.bytes, Name::kNone, -1, Name::kNone, Name::kNone};
  return {shape.function, shape.bytes, shape.datatype, shape.peer, shape.algorithm, shape.protocol};
}

// NCCL chooses the last two from the others.
Mismatch::Term differing_term(const Shape& one, const Shape& other) {
  using enum Mismatch::Term;
  if (!one.is_p2p() && one.datatype != other.datatype) return kType;
  if (one.bytes != other.bytes) return kSize;
  if (one.peer != other.peer) return kRoot;
  return one.algorithm != other.algorithm ? kAlgorithm : kProtocol;
}

// Ringside numbers sends, receives and bare calls by counting, which a lost event upsets for good.
std::optional<Disagreement> compare_terms(std::span<const RankOp> all) {
  const auto is_whole = [](const RankOp& rank_op) {
    const Shape& shape = *rank_op.op->shape;
    const bool counted = shape.is_p2p() || (shape.flags & flag::kApiOnly);
    return !shape.only_position && (!counted || rank_op.member->owner->process->dropped == 0);
  };
  const auto first = std::ranges::find_if(all, is_whole);
  const auto odd = std::ranges::find_if(all, [&](const RankOp& rank_op) {
    return is_whole(rank_op) && terms_of(*rank_op.op) != terms_of(*first->op);
  });
  if (odd == all.end()) return std::nullopt;
  return Disagreement{differing_term(*first->op->shape, *odd->op->shape), filtered(all, is_whole)};
}

bool has_replays(const CommMember* member) {
  return std::ranges::any_of(
      member->ops, [](const Op& op) { return op.replay() > 0 || (op.shape->flags & flag::kGraph); });
}

// What is open in a map has its order, but no time to set it among other records.
bool has_guessed_call(const Op& op) { return op.shape->from_map && op.task == 0; }

// Whether no call can lie unrecorded between the two.
bool is_known_to_follow(const Op* before, const Op& op, const std::vector<Period>& traced) {
  if (!before) return op.number == 0;
  // A map may leave out what lay between, unless everything has long stood still.
  if (before->shape->only_position) return op.blocked >= threshold::kLongStop;
  if (has_guessed_call(op) != has_guessed_call(*before)) return false;
  const auto capture_of = [&](const Op& one) {
    return std::ranges::upper_bound(traced, one.end(), {}, &Period::start);
  };
  return capture_of(*before) == capture_of(op) || op.shape->is_open();
}

// Visits each collective with the key of the one called just before it, which is empty for the first.
template <typename Visit>
void for_each_succession(const CommMember& member, Visit visit) {
  std::vector<const Op*> calls;
  for (const Op& op : member.ops)
    if (!op.shape->is_p2p() && !(op.shape->flags & flag::kCopyEngine)) calls.push_back(&op);
  std::ranges::stable_sort(calls, {}, &Op::call);
  // A replay is reported when the GPU comes to it, and so in no fixed order with calls.
  std::array<const Op*, 2> latest{};
  for (const Op* op : calls) {
    const Op*& before = latest[op->replay() > 0];
    if (!op->shape->only_position && is_known_to_follow(before, *op, member.owner->process->traced))
      visit(before ? before->key() : OpKey(), *op);
    before = op;
  }
}

// Whether `own` took the place of `other`, and the trace does not merely lack a record of it.
bool stands_in_for(const RankOp& own, const RankOp& other) {
  if (const Op* later = own.member->find(other.op->key()))
    return has_guessed_call(*later) == has_guessed_call(*own.op) || own.op->shape->is_timed();
  if (own.member->has_reached(other.op->key()) || own.member->owner->process->dropped > 0) return false;
  return own.op->shape->is_open() || other.op->shape->is_open() || !other.member->has_reached(own.op->key());
}

// NCCL numbers each function apart, so a wrong function shows as a different successor.
std::vector<Disagreement> compare_orders(const Comm& comm) {
  std::map<OpKey, RankOp> successors;
  std::map<OpKey, Disagreement> disputed;
  for (const CommMember* member : comm.members) {
    for_each_succession(*member, [&](const OpKey& before, const Op& op) {
      const RankOp own{member, &op}, other = successors.try_emplace(before, own).first->second;
      if (op.shape->function != other.op->shape->function && stands_in_for(own, other) &&
          stands_in_for(other, own))
        disputed[before].about = Mismatch::Term::kFunction;
    });
  }
  if (disputed.empty()) return {};
  for (const CommMember* member : comm.members) {
    for_each_succession(*member, [&](const OpKey& before, const Op& op) {
      if (const auto found = disputed.find(before); found != disputed.end())
        found->second.rank_ops.push_back({member, &op});
    });
  }
  return values_of(std::move(disputed));
}

std::size_t earlier_uses(const RankOp& rank_op) {
  return std::ranges::count_if(rank_op.member->ops, [&](const Op& op) {
    return op.call < rank_op.op->call && terms_of(op) == terms_of(*rank_op.op);
  });
}

// The ranks that agree with each other. The fewest come first, and of those equal in number, the ones that
// broke with their own past, as they are likelier wrong.
std::vector<const std::vector<RankOp>*> ordered_sides(const std::map<Terms, std::vector<RankOp>>& by_terms) {
  std::multimap<std::tuple<std::size_t, std::size_t, int>, const std::vector<RankOp>*> ordered;
  for (const auto& [terms, side] : by_terms)
    ordered.emplace(std::tuple(side.size(), earlier_uses(side.front()), -side.front().member->rank), &side);
  return values_of(std::move(ordered));
}

Mismatch::Call call_of(const std::vector<RankOp>& side, const Job& job) {
  const Op& op = *side.front().op;
  Mismatch::Call call{named(op, job), op.shape->bytes, std::string(job.names[op.shape->datatype])};
  call.algorithm = job.names[op.shape->algorithm];
  call.protocol = job.names[op.shape->protocol];
  if (op.shape->peer >= 0 && !op.shape->is_p2p()) call.root = op.shape->peer;
  for (const RankOp& rank_op : side) call.ranks.push_back(rank_op.member->owner->number);
  return call;
}

Finding finding_for(const Disagreement& disagreement, const Comm& comm, const Job& job) {
  std::map<Terms, std::vector<RankOp>> by_terms;
  for (const RankOp& rank_op : disagreement.rank_ops) by_terms[terms_of(*rank_op.op)].push_back(rank_op);
  const auto sides = ordered_sides(by_terms);
  Mismatch mismatch{.differs_in = disagreement.about,
                    .has_majority = sides.front()->size() < sides.back()->size()};
  std::vector<int> suspects;
  for (const std::vector<RankOp>* side : sides) {
    const Mismatch::Call& call = mismatch.calls.emplace_back(call_of(*side, job));
    const bool is_majority = mismatch.has_majority && side == sides.back();
    if (!is_majority) suspects.insert(suspects.end(), call.ranks.begin(), call.ranks.end());
  }
  const Op& odd = *sides.front()->front().op;
  return {.rank = named(*sides.front()->front().member->owner),
          .comm = named(comm),
          .suspects = std::move(suspects),
          .period = {odd.call, std::max(odd.call, odd.end())},
          .details = std::move(mismatch)};
}

}  // namespace

// Only a communicator's first is reported, as it puts all that follows out of step.
void find_mismatches(const Job& job, Verdict& verdict) {
  if (job.is_sampled()) return;  // it goes by what is absent
  for (const Comm& comm : job.comms) {
    if (!comm.miscounted.empty()) continue;
    std::optional<Disagreement> first;
    const auto consider = [&](const Disagreement& found) {
      const auto place = [](const Disagreement& one) {
        return std::pair(one.rank_ops[0].member->rank, one.rank_ops[0].op->call);
      };
      if (!first || place(found) < place(*first)) first = found;
    };
    const bool has_graphs = std::ranges::any_of(comm.members, has_replays);
    // A node's ranks may each report only some of a graph's collectives.
    if (!has_graphs || comm.nodes.size() == comm.members.size())
      for (const Disagreement& found : compare_orders(comm)) consider(found);
    for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
      const auto [member, op] = rank_ops.front();
      // A replay's sends within a node are reported only beside network work, so the two ends count apart.
      if (has_graphs && op->shape->is_p2p() && member->node == rank_ops.back().member->node) return;
      if (const auto found = compare_terms(rank_ops)) consider(*found);
    });
    if (first) verdict.add(finding_for(*first, comm, job));
  }
}

}  // namespace ringside::analysis
