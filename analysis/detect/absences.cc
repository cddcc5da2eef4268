// Who waits for whom, by the ranks' positions alone. Without GPU timing, nothing else shows a wait on NVLink.
#include <algorithm>

#include "analysis/detect/hang_parts.h"

namespace ringside::analysis {
namespace {

// A dump has every function's latest calls, back to some time. A map has the latest call alone.
bool surely_lacks(const CommMember& member, const Op& op, Nanos since) {
  const Process& process = *member.owner->process;
  if (process.dropped > 0 || member.may_be_silent_in(op)) return false;
  const auto is_earlier_in_series = [&](const Op& own) { return own.shape->function == op.shape->function; };
  if (process.last_written(CaptureType::kDump) >= since) {
    const auto reaches_back = [&](const CommMember& any) {
      return std::ranges::any_of(any.ops, [&](const Op& own) { return own.call <= op.call; });
    };
    return std::ranges::any_of(member.ops, is_earlier_in_series) ||
           std::ranges::any_of(process.members, reaches_back);
  }
  if (process.last_written(CaptureType::kMap) < since) return false;
  return member.ops.empty() || is_earlier_in_series(*std::ranges::max_element(member.ops, {}, &Op::call));
}

// It is an absence only if nobody saw it end.
std::optional<Absence> absence_from(std::span<const RankOp> calls, const Comm& comm, Nanos since) {
  const Op& op = *calls.front().op;
  if (op.shape->is_p2p() || op.key().counted_apart != 0) return std::nullopt;
  if (std::ranges::any_of(calls, [](const RankOp& call) { return call.op->shape->is_timed(); }))
    return std::nullopt;
  Absence absence{calls.front(), {}, {}};
  for (const CommMember* member : comm.members) {
    if (member->has_reached(op.key())) {
      absence.callers.insert(member->owner);
    } else if (surely_lacks(*member, op, since)) {
      absence.absent.insert(member->owner);
    }
  }
  if (absence.absent.empty()) return std::nullopt;
  return absence;
}

// Its callers are ahead only because they left out what more ranks wait in.
bool follows_from(const Absence& absence, const Absence& other) {
  const auto waits_in_other = [&](const Rank* rank) { return other.callers.contains(rank); };
  return absence.callers.size() < other.callers.size() &&
         std::ranges::includes(other.absent, absence.callers) &&
         std::ranges::any_of(absence.absent, waits_in_other);
}

}  // namespace

std::vector<Absence> absences_in(const Job& job, Nanos since) {
  since = std::max<Nanos>(since, 1);
  std::vector<Absence> all;
  for (const Comm& comm : job.comms) {
    std::set<Name> functions;
    for_each_collective(comm, [&](std::span<const RankOp> calls) {
      const Name function = calls.front().op->shape->function;
      if (calls.size() == comm.members.size() || functions.contains(function)) return;
      if (std::optional<Absence> absence = absence_from(calls, comm, since)) {
        functions.insert(function);
        all.push_back(std::move(*absence));
      }
    });
  }
  return filtered(all, [&](const Absence& absence) {
    return std::ranges::none_of(all, [&](const Absence& other) { return follows_from(absence, other); });
  });
}

}  // namespace ringside::analysis
