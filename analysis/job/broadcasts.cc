// From NCCL 2.29 a Broadcast has no event but its call, and DDP makes one in each step. A rank that waits
// there for a late one would seem to be as late itself.
#include <algorithm>

#include "analysis/job/parts.h"

namespace ringside::analysis {
namespace {

// One rank's Broadcast.
struct BroadcastCall {
  Op* op;
  const Op *before, *after;
  Nanos zero;  // a moment that is the same on all ranks

  Nanos arrival() const { return std::max(op->call, before->end()); }
  Nanos earliest_arrival() const { return arrival() - zero; }
  Nanos until_next() const { return after->arrival - arrival(); }
};

bool is_returned_broadcast(const Op& op) {
  return op.shape->is_bare_broadcast() && !op.shape->is_open() && !op.shape->only_position;
}

bool shows_own_times(const Op& op) {
  const Shape& shape = *op.shape;
  return involves_all(shape.function) && shape.is_timed() && shape.arrival_known && !shape.of_node &&
         op.replay() == 0;
}

// Of several in a row, the first has the wait. Without one clock, it must follow what all ranks leave
// together.
void add_broadcast_calls(CommMember& member, bool has_one_clock,
                         std::map<OpKey, std::vector<BroadcastCall>>& calls) {
  if (std::ranges::none_of(member.ops, is_returned_broadcast)) return;
  std::vector<Op*> ops = transformed(member.ops, [](Op& op) { return &op; });
  std::ranges::stable_sort(ops, {}, &Op::call);
  for (auto op = ops.begin() + 1; op != ops.end(); ++op) {
    const Op& before = *op[-1];
    if (!is_returned_broadcast(**op) ||
        !(shows_own_times(before) || (has_one_clock && before.shape->is_timed_by_gpu())))
      continue;
    const auto after =
        std::find_if(op, ops.end(), [](const Op* one) { return !is_returned_broadcast(*one); });
    if (after != ops.end() && shows_own_times(**after))
      calls[(*op)->key()].push_back({*op, &before, *after, has_one_clock ? 0 : before.end()});
  }
}

}  // namespace

// A rank waited for as long as it took beyond the quickest to reach the next collective, but at most until
// the last could have come.
void infer_broadcasts(std::span<CommMember* const> members, ShapeSet& shapes) {
  std::map<OpKey, std::vector<BroadcastCall>> all;
  const bool has_one_clock = is_on_one_host(members.front()->communicator->members);
  for (CommMember* member : members) add_broadcast_calls(*member, has_one_clock, all);
  for (const auto& [key, calls] : all) {
    const auto has_same_neighbours = [first = calls.front()](const BroadcastCall& call) {
      return call.before->key() == first.before->key() && call.after->key() == first.after->key();
    };
    if (calls.size() < members.size() || !std::ranges::all_of(calls, has_same_neighbours)) continue;
    const Nanos last = std::ranges::max(calls, {}, &BroadcastCall::earliest_arrival).earliest_arrival();
    const Nanos work = std::ranges::min(calls, {}, &BroadcastCall::until_next).until_next();
    for (const BroadcastCall& call : calls) {
      const Nanos arrival = call.arrival();
      call.op->span(arrival, arrival + std::min(call.until_next() - work, last - call.earliest_arrival()));
      shapes.alter(*call.op, [](Shape& shape) { shape.is_inferred = shape.arrival_known = true; });
    }
  }
}

}  // namespace ringside::analysis
