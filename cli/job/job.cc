#include "cli/job/job.h"

#include "common/base/text.h"

namespace ringside::cli {
namespace {

std::vector<Op>::const_iterator first_from(const Seat& seat, const OpKey& key) {
  return std::ranges::lower_bound(seat.ops, key, {}, &Op::key);
}

void visit_transfers(const Comm& comm, const std::function<void(std::span<const Party>)>& visit) {
  for (const Seat* seat : comm.seats) {
    for (const Op& op : seat->ops) {
      if (!op.shape->is_p2p()) continue;
      const Seat* peer = comm.seat(op.shape->peer);
      const Op* other = peer ? peer->find(op.key().seen_from_peer(seat->rank)) : nullptr;
      const std::array<Party, 2> parties{{{seat, &op}, {peer, other}}};
      if (!other || op.shape->function == Name::kSend) visit(std::span(parties).first(other ? 2 : 1));
    }
  }
}

}  // namespace

const Op* Seat::find(const OpKey& key) const {
  const auto found = first_from(*this, key);
  return found != ops.end() && found->key() == key ? &*found : nullptr;
}

bool Seat::has_reached(const OpKey& key) const {
  const auto found = first_from(*this, key);
  return found != ops.end() &&
         found->key() == OpKey{key.function, key.counted_apart, key.peer, found->number};
}

Seat* Comm::seat(int rank) const {
  const auto found = std::ranges::lower_bound(seats, rank, {}, &Seat::rank);
  return found != seats.end() && (*found)->rank == rank ? *found : nullptr;
}

std::string Comm::title() const {
  const std::string& name = seats.front()->name;
  return "communicator " + hex(hash) + (name.empty() ? "" : " (" + name + ")");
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

std::vector<const Rank*> Job::first_rank_of_each_process() const {
  std::vector<const Rank*> firsts;
  for (const Rank& rank : ranks)
    if (firsts.empty() || firsts.back()->process != rank.process) firsts.push_back(&rank);
  return firsts;
}

void for_each_meeting(const Comm& comm, const std::function<void(std::span<const Party>)>& visit) {
  visit_transfers(comm, visit);
  std::vector<Party> cursors, parties;
  for (const Seat* seat : comm.seats) cursors.push_back({seat, seat->ops.data()});
  while (true) {
    std::erase_if(cursors, [](Party& cursor) {
      const Op* const end = cursor.seat->ops.data() + cursor.seat->ops.size();
      while (cursor.op != end && cursor.op->shape->is_p2p()) ++cursor.op;
      return cursor.op == end;
    });
    if (cursors.empty()) return;
    const OpKey key =
        std::ranges::min(cursors, {}, [](const Party& cursor) { return cursor.op->key(); }).op->key();
    parties.clear();
    for (Party& cursor : cursors)
      if (cursor.op->key() == key) parties.push_back({cursor.seat, cursor.op++});
    // A copy engine's number counts something else, so its operations cannot be paired.
    const std::size_t together = key.counted_apart & flag::kCopyEngine ? 1 : parties.size();
    for (std::size_t first = 0; first < parties.size(); first += together)
      visit(std::span(parties).subspan(first, together));
  }
}

}  // namespace ringside::cli
