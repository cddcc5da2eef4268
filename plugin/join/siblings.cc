#include "plugin/join/siblings.h"

namespace ringside {
namespace {

// A task's channels may begin after those of the next.
bool precedes(Handle task, Handle other) {
  return thread_of(task) == thread_of(other) && (task & kTaskIdMask) < (other & kTaskIdMask);
}

}  // namespace

// The processes of a job mostly make their communicators in one order, which is all there is up to ABI v3.
CommId own_comm_for(clue::SiblingsComm sibling, Communicators& comms) {
  const auto fits = [&](const Communicator& own) {
    return own.id != 0 && clue::hash_bits(own.hash) == sibling.hash_bits;
  };
  if (const Communicator& own = comms[sibling.id].info; sibling.hash_bits == 0 || fits(own)) return own.id;
  for (const auto& [id, comm] : comms.all())
    if (fits(comm.info) && !comm.info.closed) return id;
  return 0;
}

void adopt_for_sibling(Event& op, Handle task, CommState& comm) {
  if (!handle::is_anyones(task, HandleType::kTask)) return;
  op.task = task;
  if (task & handle::kLeftOut) op.flags |= flag::kLeftOut;
  if (task & handle::kCaptured) op.flags |= flag::kGraph;
  if (comm.info.id == 0) return;
  op.function = clue::function_in(task);

  // NCCL numbers neither sends nor replays, so those that come this way are counted.
  const bool is_send = is_p2p(op.function);
  Numbering& seen = comm.numbering(op.function, is_send ? op.peer : -1, op.rank);
  const std::uint64_t seq = is_send ? 0 : clue::seq_in(task, comm.numbering(op.function, -1).next_seq);
  const bool is_earlier = seen.count > 1 && precedes(task, seen.last_task);
  if (task != seen.last_task && !is_earlier) {
    const bool repeats = seq + 1 == seen.next_seq;
    seen.replays = (repeats ? seen.replays : 0) + (repeats || op.has(flag::kGraph));
    seen.next_seq = seq + 1;
    seen.last_task = task;
    ++seen.count;
  }
  op.seq = is_send ? seen.count - 1 - is_earlier : seq;
  if (!is_send && seq + 1 == seen.next_seq) op.replay = seen.replays - (is_earlier && seen.replays > 0);
}

}  // namespace ringside
