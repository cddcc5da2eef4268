// What is stuck in a job, and what one rank's records say of it while another waited.
#include <algorithm>

#include "analysis/detect/hang_parts.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

bool is_frozen(const Process& process) {
  return std::ranges::count(process.captures, "frozen", &CaptureHeader::reason) > 0;
}

// Of the waiting rank's. Where no message bounds the two, they are taken to agree.
Nanos clock_ahead(const Process& process, const Process& waiter, const Clocks& clocks) {
  const ClockEstimate &own = clocks.of(process), &waiters = clocks.of(waiter);
  const bool are_known = own.error && waiters.error && *own.error + *waiters.error < threshold::kClockDoubt;
  return are_known ? own.offset - waiters.offset : 0;
}

bool has_unclosed_map(const Process& process) {
  return std::ranges::any_of(process.captures, [](const CaptureHeader& capture) {
    return capture.type == CaptureType::kMap && capture.reason != "exited";
  });
}

bool has_record_since(Nanos time, const Process& process) {
  return std::ranges::any_of(process.captures, [time](const CaptureHeader& capture) {
    return capture.reason == "exit" || capture.reason == "exited" || capture.stopped >= time;
  });
}

// The plugin waits only so long for a GPU to begin. Stamps can also be lost, but hardly on one rank alone.
bool was_never_begun(const CommMember& member, const Op& op) {
  if (op.shape->source != Source::kEnqueueOnly) return false;
  if ((op.shape->flags & flag::kEndUnseen) && !(op.shape->flags & flag::kBadGpuStamps)) return true;
  const Comm& comm = *member.communicator;
  const auto has_begun = [&](const CommMember* peer) {
    return std::ranges::any_of(peer->open, [&](const OpenWork& work) { return is_work_of(work, op); });
  };
  return involves_all(op.shape->function) && member.gpu_timing == GpuTimingState::kOn &&
         comm.nodes.size() == 1 && !has_begun(&member) &&
         std::ranges::count_if(comm.members, has_begun) == std::ssize(comm.members) - 1;
}

}  // namespace

bool has_open_kernel(const StuckOp& stuck) {
  return std::ranges::any_of(stuck.rank_op.member->open,
                             [](const OpenWork& work) { return !work.connection; });
}

StuckJob::StuckJob(const Job& whole, const UnansweredCalls& unanswered)
    : job(whole), missing(job.missing_ranks()) {
  for (const Comm& comm : job.comms) std::ranges::copy(stuck_ops_of(comm), std::back_inserter(stuck_ops));
  std::ranges::copy(unanswered.stuck_ops(), std::back_inserter(stuck_ops));
  if (!stuck_ops.empty()) clocks = estimate_clocks(job);
  const auto is_in_call = [](const StuckOp& stuck) {
    return stuck.rank_op.op->shape->is_in_call() && !stuck.on_gpu;
  };
  for (const StuckOp& stuck : stuck_ops) {
    const auto [member, op] = stuck.rank_op;
    if (is_in_call(stuck)) {
      calls.try_emplace(member->owner, stuck);
      continue;
    }
    waits_for_peers[member->owner] |= stuck.on_gpu;
    if (!stuck.on_gpu) continue;
    begun.insert(op);
    Nanos& first = first_begun_call.try_emplace(member->owner, kForever).first->second;
    first = std::min(first, op->call);
  }
  std::erase_if(stuck_ops, is_in_call);
}

std::optional<Hang::Cause> StuckJob::fault_of(const CommMember& member, const OpKey& key,
                                              const StuckOp& stuck) const {
  using enum Hang::Cause;
  const Process &process = *member.owner->process, &waiter = *stuck.rank_op.member->owner->process;
  if (is_frozen(process) && !is_frozen(waiter)) return kFrozen;
  const Op* op = member.find(key);
  const bool joined = member.has_reached(key), is_open = op && op->shape->is_open();
  const bool may_have_joined = joined || member.may_be_silent_in(*stuck.rank_op.op);
  const Nanos ahead = clock_ahead(process, waiter, clocks);
  const auto silence = static_cast<double>(stuck.rank_op.op->end() + ahead - process.captures.back().end());
  // The ranks of a job that is killed for hanging are all dead, but they lived through the hang.
  const bool has_fallen_silent =
      has_unclosed_map(process) && silence > std::max<double>(stuck.quiet / 2, threshold::kClockDoubt);
  if (const auto also_stuck = waits_for_peers.find(member.owner); also_stuck != waits_for_peers.end()) {
    if (has_fallen_silent && process.captures.back().reason != "running") return kDiedWaiting;
    if (also_stuck->second)
      return !may_have_joined || (is_open && !begun.contains(op)) ? std::optional(kDeadlock) : std::nullopt;
    // Without stamps, a rank that has moved no data may wait for another of its node, or for its children.
    const bool is_alone = member.siblings().size() == 1 && (stalled.empty() || stalled.contains(member.node));
    if (is_open && (op->shape->is_p2p() || has_open_kernel(stuck) || is_alone)) return kGpuStuck;
    return std::nullopt;
  }
  if (has_fallen_silent) return kDied;
  if (op && has_open_kernel(stuck) && was_never_begun(member, *op)) return kGpuStuck;
  if (joined && !is_open) return std::nullopt;
  if (!has_record_since(stuck.rank_op.op->arrival + ahead - threshold::kClockDoubt, process)) return kMissing;
  // One that is still heard from merely waits too, with more patience or with later progress.
  if (joined) return silence < stuck.quiet / 2 ? std::nullopt : std::optional(kDied);
  return may_have_joined ? std::nullopt : std::optional(kNeverCalled);
}

}  // namespace ringside::analysis
