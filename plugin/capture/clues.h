// Under PXN a sibling process runs a rank's sends, and NCCL gives it only that rank's context and task
// handle. So these two say what they stand for, to a process that is in the same communicator:
//
//   a context's id:  | hash: 14 | communicator: 24 |
//   a task's tag:    | 1 | function: 3 | seq: 15 |
#pragma once

#include "plugin/capture/handle.h"

namespace ringside::clue {

constexpr unsigned kCommIdBits = 24, kHashBits = handle::kIdBits - kCommIdBits, kSeqBits = 15;
constexpr CommId kLastCommId = (1U << kCommIdBits) - 1;

// 0 if the hash is not known, as at init up to ABI v3.
constexpr std::uint32_t hash_bits(std::uint64_t hash) {
  return hash == 0 ? 0 : 1 + hash % ((1U << kHashBits) - 1);
}

constexpr Handle context_for(Handle tag, const Communicator& comm) {
  const CommId id = comm.id <= kLastCommId ? comm.id : 0;
  return handle::make(tag, HandleType::kContext, std::uint64_t{hash_bits(comm.hash)} << kCommIdBits | id);
}
constexpr CommId comm_id_in(Handle context) { return context & kLastCommId; }

// As much of a sibling's context as fits where a record has its communicator. All zeroes say nothing.
struct SiblingsComm {
  std::uint32_t id : 32 - kHashBits, hash_bits : kHashBits;
};
constexpr SiblingsComm comm_in(Handle context) {
  if (!handle::is_anyones(context, HandleType::kContext)) return {};
  return {comm_id_in(context), static_cast<std::uint32_t>((context & handle::kIdMask) >> kCommIdBits)};
}

// SendRecv is never a task's function, so its code stands for any that has none.
constexpr Handle tag_of_task(Name function, std::uint64_t seq) {
  const Name coded = function >= Name::kBroadcast && function <= Name::kRecv ? function : Name::kSendRecv;
  const Handle code = static_cast<unsigned>(coded) - static_cast<unsigned>(Name::kBroadcast);
  return handle::tag_from(code << kSeqBits | seq % (1U << kSeqBits));
}

constexpr Name function_in(Handle task) {
  const Name function =
      name_from_code(task >> (handle::kTagShift + kSeqBits) & 7, Name::kBroadcast, Name::kRecv);
  return function == Name::kSendRecv ? Name::kUnknown : function;
}

// Of the numbers that end in the handle's bits, the nearest to `near`.
constexpr std::uint64_t seq_in(Handle task, std::uint64_t near) {
  constexpr std::uint64_t kRange = 1U << kSeqBits;
  const std::uint64_t least = near > kRange / 2 ? near - kRange / 2 : 0;
  return least + ((task >> handle::kTagShift) - least) % kRange;
}

}  // namespace ringside::clue
