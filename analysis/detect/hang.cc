// Follows the waits of a stuck job to the ranks that wait for nobody. docs/culprits.md has the causes.
#include <algorithm>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hang_parts.h"
#include "analysis/detect/rank_ends.h"
#include "analysis/detect/thresholds.h"
#include "analysis/read/python_text.h"

namespace ringside::analysis {
namespace {

using Cause = Hang::Cause;
using enum Hang::Cause;

// PyTorch's destroy_process_group waits for the peers before NCCL tells the plugin of it.
bool has_left(const Rank& rank) {
  const Process& process = *rank.process;
  return has_closed_all(process) || process.ending.status.code == 0 ||
         (process.ending.stack_time >= last_progress_of(process) &&
          std::ranges::any_of(process.ending.stack, is_frame_of_leaving));
}

bool has_gpu_timing(const Rank& rank) {
  return std::ranges::all_of(
      rank.members, [](const CommMember* member) { return member->gpu_timing == GpuTimingState::kOn; });
}

class HangSearch : StuckJob, Suspects {
 public:
  explicit HangSearch(StuckJob stuck) : StuckJob(std::move(stuck)) {}

  std::vector<Finding> explain() {
    std::set<std::pair<const Comm*, OpKey>> asked;
    for (const StuckOp& stuck : stuck_ops) {
      const auto [member, op] = stuck.rank_op;
      if (!stuck.on_gpu) continue;
      look_at_links(stuck);
      if (op->shape->is_p2p()) {
        if (!has_received_all(stuck.rank_op) && !is_held_by_its_kernel_alone(stuck.rank_op))
          look_at(op->shape->peer, op->key().seen_from_peer(member->rank), stuck);
      } else if (asked.emplace(member->communicator, op->key()).second) {
        look_at_nodes(stuck);
        for (int rank = 0; rank < member->communicator->size; ++rank) look_at(rank, op->key(), stuck);
      }
    }
    look_for_unseen_extra_calls();
    // In a tree, one rank's absence can keep all data from moving, so that no GPU is seen to have begun.
    if (begun.empty())
      look_for_absences(std::mem_fn(&StuckOp::reported), [](const CommMember&) { return true; });
    if (begun.empty() && suspects.empty()) look_at_calls();
    look_for_more_absent_ranks();
    forget_gpus_behind_broadcasts();
    for (const Suspect& one : suspects)
      if (one.cause != kNodeStuck && one.cause != kExtraCall) waits.emplace_back(one.waiter(), one.number);
    const std::vector<Suspect> seen_directly = suspects;
    follow_unseen_waits();
    tell_calls_from_absences();
    if (std::ranges::count(suspects, kUnknown, &Suspect::cause) == 0) suspect_all_that_are_stuck();
    if (suspects.empty()) return {};
    if (likeliest().cause == kDeadlock) keep_those_astray();
    if (likeliest().cause == kNodeStuck) keep_to_one_host();
    if (likeliest().cause == kNeverCalled) turn_to_extra_callers();
    for (Suspect& one : suspects)
      if (one.cause == kNeverCalled && has_left(*one.rank)) one.cause = kLeft;
    std::vector<Finding> findings{finding_for(likeliest(), *this, *this)};
    // With stamps, a GPU that has begun no kernel is not waiting on NVLink.
    std::ranges::copy_if(seen_directly, std::back_inserter(suspects), [this](const Suspect& one) {
      return one.cause == kGpuStuck && waiting_unseen.contains(one.rank) && has_gpu_timing(*one.rank);
    });
    for (const Cause cause : {kDied, kLeft, kNeverCalled, kGpuStuck})
      if (const Suspect* further = further_culprit(cause))
        findings.push_back(finding_for(*further, *this, *this));
    return findings;
  }

  std::optional<doubt::Standstill> standstill() const {
    if (stuck_ops.empty()) return std::nullopt;
    return doubt::Standstill{
        job.numbers_of_ranks([this](const Rank& rank) { return waits_for_peers.contains(&rank); }),
        std::ranges::min(stuck_ops, {}, &StuckOp::quiet).quiet};
  }

 private:
  Suspect likeliest() const {
    return std::ranges::min(suspects, {},
                            [](const Suspect& one) { return std::pair(one.cause, one.number); });
  }

  std::set<const Rank*> ranks_with(Cause cause) const {
    std::set<const Rank*> ranks;
    for (const Suspect& one : suspects)
      if (one.cause == cause) ranks.insert(one.rank);
    return ranks;
  }

  void suspect(Cause cause, const Rank* rank, const StuckOp& stuck) {
    suspects.push_back({cause, rank, rank->number, &stuck});
  }

  // Ranks can wait for the first culprit unseen, as on the host or in DeepEP's kernels. Then many do.
  const Suspect* further_culprit(Cause cause) const {
    const Suspect first = likeliest();
    if (first.cause >= cause || first.cause == kExtraCall || first.cause == kInCall ||
        first.cause == kLinkStopped)
      return nullptr;
    const auto found = std::ranges::find(suspects, cause, &Suspect::cause);
    if (found == suspects.end() ||
        (cause == kGpuStuck ? !has_open_kernel(*found->stuck) : waits_for_peers.contains(found->rank)))
      return nullptr;
    const bool stands_alone = std::ranges::none_of(suspects, [&](const Suspect& one) {
      return one.rank == found->rank ? one.cause < cause : one.cause == cause;
    });
    return stands_alone && !may_wait_in_broadcast(*found->rank) ? &*found : nullptr;
  }

  // A GPU that has not begun may wait unseen in a Broadcast, for any other that has not.
  void forget_gpus_behind_broadcasts() {
    std::set<const Rank*> unbegun = ranks_with(kGpuStuck);
    unbegun.merge(ranks_with(kNeverCalled));
    if (unbegun.size() < 2) return;
    const bool is_any_clear =
        !ranks_with(kNeverCalled).empty() ||
        std::ranges::any_of(unbegun, [](const Rank* rank) { return !may_wait_in_broadcast(*rank); });
    const std::set<const Rank*> first = is_any_clear ? std::set<const Rank*>() : first_in_broadcast(unbegun);
    std::erase_if(suspects, [&](const Suspect& one) {
      if (one.cause == kNodeStuck) return !is_any_clear;  // its sends may be queued behind the Broadcast's
      return one.cause == kGpuStuck && may_wait_in_broadcast(*one.rank) && !first.contains(one.rank);
    });
    for (Suspect& one : suspects)
      if (one.cause == kGpuStuck && first.size() > 1) one.cause = kUnknown;
  }

  void suspect_all_that_are_stuck() {
    // While no GPU has begun, they may merely be computing.
    if (begun.empty() && std::ranges::none_of(stuck_ops, &StuckOp::reported)) return;
    for (const StuckOp& stuck : stuck_ops) suspect(kUnknown, stuck.rank_op.member->owner, stuck);
  }

  // A rank that waits elsewhere is a victim, unless the waits go round in a circle.
  void keep_those_astray() {
    astray = astray_in_deadlock(stuck_ops, suspects);
    const auto is_astray = [&](const Suspect& one) {
      return one.cause == kDeadlock && astray.ranks.contains(one.rank);
    };
    const bool has_circle = std::ranges::any_of(suspects, is_astray);
    std::erase_if(suspects,
                  [&](const Suspect& one) { return has_circle ? !is_astray(one) : one.cause == kDeadlock; });
  }

  // Where collectives point to different hosts, none can be trusted.
  void keep_to_one_host() {
    const std::string& host = likeliest().rank->host();
    const auto is_stalled = [](const Suspect& one) { return one.cause == kNodeStuck; };
    const auto is_elsewhere = [&](const Suspect& one) { return is_stalled(one) && one.rank->host() != host; };
    if (std::ranges::any_of(suspects, is_elsewhere)) std::erase_if(suspects, is_stalled);
  }

  void turn_to_extra_callers() {
    const Suspect first = likeliest();
    const std::set<const Rank*> callers = extra_callers(first.waiter(), ranks_with(kNeverCalled));
    if (!callers.empty()) suspects.clear();
    for (const Rank* caller : callers)
      suspects.push_back({kExtraCall, caller, caller->number, first.stuck, first.awaited});
  }

  // A rank inside a call waits there for a peer, which any rank with no record may be.
  void tell_calls_from_absences() {
    const auto is_in_call = [this](const Suspect& one) {
      return one.cause == kNeverCalled && calls.contains(one.rank);
    };
    if (std::ranges::count(suspects, kMissing, &Suspect::cause) > 0) std::erase_if(suspects, is_in_call);
    for (Suspect& one : suspects)
      if (is_in_call(one)) one.cause = kInCall;
  }

  // NCCL does not say for which peer a call waits, but it must be one that waits for nothing itself.
  void look_at_calls() {
    const auto first = std::ranges::min_element(
        calls, {}, [](const auto& entry) { return std::pair(!entry.second.reported, entry.first->number); });
    if (first == calls.end() || !first->second.reported) return;
    const StuckOp& stuck = first->second;
    const auto [caller, call] = stuck.rank_op;
    std::set<const Rank*> waiting;
    for (const Absence& absence : absences_in(job, call->arrival - threshold::kClockDoubt))
      waiting.insert(absence.callers.begin(), absence.callers.end());
    for (int rank = 0; rank < caller->communicator->size; ++rank) {
      const CommMember* member = caller->communicator->member(rank);
      const Rank* owner = member ? member->owner : nullptr;
      if (!waiting.contains(owner) && !calls.contains(owner) && !waits_for_peers.contains(owner))
        look_at(rank, {}, stuck);
    }
    if (call->shape->is_p2p() && suspects.size() > 1)
      for (Suspect& one : suspects)
        if (one.cause == kNeverCalled || one.cause == kMissing) one.cause = kUnanswered;
    if (!suspects.empty()) return;
    for (const auto& [rank, own] : calls)
      suspect(calls.size() == job.ranks.size() ? kUnknown : kInCall, rank, own);
  }

  // Asks each communicator once, at its first stuck collective that counts.
  template <typename Counts, typename MayBeAbsent>
  void look_for_absences(Counts counts, MayBeAbsent may_be_absent) {
    std::set<const Comm*> asked;
    for (const StuckOp& stuck : stuck_ops) {
      const auto [member, op] = stuck.rank_op;
      if (!counts(stuck) || op->shape->is_p2p() || !asked.insert(member->communicator).second) continue;
      for (const CommMember* other : member->communicator->members)
        if (fault_of(*other, op->key(), stuck) == kNeverCalled && may_be_absent(*other))
          suspect(kNeverCalled, other->owner, stuck);
    }
  }

  // What waits for a second absent rank can be queued behind what waits for the first.
  void look_for_more_absent_ranks() {
    const std::set<const Rank*> absent = ranks_with(kNeverCalled);
    if (absent.empty()) return;
    look_for_absences(std::not_fn(&StuckOp::on_gpu), [&](const CommMember& other) {
      return !absent.contains(other.owner) && !is_off(other.gpu_timing) && !calls.contains(other.owner) &&
             !wait_at_end_of(*other.owner->process);
    });
  }

  void look_at_nodes(const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    stalled = stalled_nodes(comm, *stuck.rank_op.op);
    if (stalled.size() != 1) return;
    const std::vector<const CommMember*>& node = comm.nodes[*stalled.begin()];
    const auto waits_in_earlier_op = [&](const CommMember* member) {
      const Op* own = member->find(stuck.rank_op.op->key());
      const auto first = first_begun_call.find(member->owner);
      if (first == first_begun_call.end()) return false;
      return own ? first->second < own->call : !member->may_be_silent_in(*stuck.rank_op.op);
    };
    if (std::ranges::any_of(node, waits_in_earlier_op)) return;
    for (const CommMember* member : node) suspect(kNodeStuck, member->owner, stuck);
  }

  // Up to NCCL 2.26 a rank's records have a communicator only once it has called something there.
  bool is_called_by_few(const StuckOp& stuck) const {
    const Comm& comm = *stuck.rank_op.member->communicator;
    return missing.empty() && 2 * std::ssize(comm.members) < comm.size && !stuck.rank_op.op->shape->is_p2p();
  }

  // A GPU that seems stuck may be in such a collective unseen, if its rank sends nothing there.
  void look_for_unseen_extra_calls() {
    for (const StuckOp& stuck : stuck_ops) {
      const Rank* rank = stuck.rank_op.member->owner;
      const auto is_held_by_it = [&](const Suspect& one) {
        return one.rank == rank && (one.cause == kGpuStuck || one.cause == kNodeStuck);
      };
      if (!stuck.on_gpu && is_called_by_few(stuck) && std::ranges::any_of(suspects, is_held_by_it))
        suspect(kExtraCall, rank, stuck);
    }
  }

  void look_at(int rank_in_comm, const OpKey& key, const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    const CommMember* member = comm.member(rank_in_comm);
    if (member) {
      if (const std::optional<Cause> cause = fault_of(*member, key, stuck))
        suspect(*cause, member->owner, stuck);
    } else if (&comm == job.world) {
      suspects.push_back({kMissing, nullptr, rank_in_comm, &stuck});
    } else if (is_called_by_few(stuck)) {
      for (const CommMember* caller : comm.members) suspect(kExtraCall, caller->owner, stuck);
    } else if (!std::exchange(all_missing_are_suspects_, true)) {
      // Its place in this communicator does not say which of the job's missing ranks it is.
      for (const int number : missing) suspects.push_back({kMissing, nullptr, number, &stuck});
    }
  }

  // A rank that holds up the network may itself wait on NVLink, for one that has not called what it has.
  void follow_unseen_waits() {
    const auto may_wait_unseen = [](const Suspect& one) {
      return one.cause == kNeverCalled || one.cause == kGpuStuck || one.cause == kNodeStuck;
    };
    const auto first = std::ranges::find_if(suspects, may_wait_unseen);
    if (first == suspects.end()) return;
    const std::vector<Absence> absences =
        absences_in(job, first->stuck->rank_op.op->arrival - threshold::kClockDoubt);
    std::map<const Rank*, std::vector<const Absence*>> held_by;
    for (const Absence& absence : absences)
      for (const Rank* caller : absence.callers) held_by[caller].push_back(&absence);

    std::vector<Suspect> reached, ends;
    std::set<const Rank*> seen;
    std::set<const Absence*> followed;
    for (const Suspect& one : suspects)
      if (may_wait_unseen(one) && held_by.contains(one.rank) && seen.insert(one.rank).second)
        reached.push_back(one);
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const Suspect waiter = reached[next];
      for (const Absence* absence : held_by.at(waiter.rank)) {
        if (!followed.insert(absence).second) continue;
        for (const Rank* rank : absence->absent) {
          waits.emplace_back(absence->call, rank->number);
          if (!seen.insert(rank).second) continue;
          const Suspect absent{kNeverCalled, rank, rank->number, waiter.stuck, absence->call};
          (held_by.contains(rank) ? reached : ends).push_back(absent);
        }
      }
    }
    if (ends.empty()) return;  // they wait in a circle
    for (const Suspect& waiter : reached) waiting_unseen.insert(waiter.rank);
    std::erase_if(suspects,
                  [&](const Suspect& one) { return may_wait_unseen(one) && held_by.contains(one.rank); });
    suspects.insert(suspects.begin(), ends.begin(), ends.end());
  }

  void look_at_links(const StuckOp& stuck) {
    for (const auto& [sender, channel, has_sent_all] : stopped_links_into(stuck.rank_op))
      suspects.push_back({has_sent_all ? kDataLost : kLinkStopped,
                          sender->owner,
                          sender->owner->number,
                          &stuck,
                          {},
                          stuck.rank_op.member->owner,
                          channel});
  }

  bool all_missing_are_suspects_ = false;
};

}  // namespace

// One for each cause in a job, as a hang spreads to every communicator.
void find_hang(const Job& job, Verdict& verdict) {
  if (job.is_sampled()) return;  // it goes by what is absent
  const UnansweredCalls unanswered(job);
  HangSearch search(StuckJob(job, unanswered));
  std::vector<Finding> hangs = search.explain();
  if (hangs.empty()) {
    if (const std::optional<doubt::Standstill> doubt = search.standstill()) verdict.add(*doubt);
    return;
  }
  const auto explains_it = [&](const Finding& other) {
    const auto is_there = [&](const Hang::Wait& wait) { return wait.comm.hash == other.comm.hash; };
    return other.as<Mismatch>() && (other.comm.hash == hangs.front().comm.hash ||
                                    std::ranges::any_of(hangs.front().as<Hang>()->waits, is_there));
  };
  if (std::ranges::any_of(verdict.findings, explains_it)) return;
  for (Finding& hang : hangs) verdict.add(std::move(hang));
}

}  // namespace ringside::analysis
