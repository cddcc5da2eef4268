#include <algorithm>
#include <map>

#include "analysis/detect/absences.h"
#include "analysis/detect/astray.h"
#include "analysis/detect/detectors.h"
#include "analysis/detect/rank_ends.h"
#include "analysis/detect/silence.h"
#include "analysis/detect/stalled_nodes.h"
#include "analysis/detect/stopped_links.h"
#include "analysis/detect/stuck_ops.h"
#include "analysis/detect/thresholds.h"
#include "analysis/detect/unanswered_calls.h"
#include "analysis/detect/unseen_broadcasts.h"
#include "analysis/detect/wait_graph.h"
#include "analysis/read/python_text.h"

namespace ringside::analysis {
namespace {

using Cause = Hang::Cause;
using enum Hang::Cause;

struct Suspect {
  Cause cause;
  const Rank* rank;  // none if it has no file
  int number;
  const StuckOp* stuck;  // of a rank that waits for it
  const Rank* receiver = nullptr;
  int channel = -1;
  std::optional<RankOp> awaited{};  // where a rank waits for it, if not in `stuck`

  RankOp waiter() const { return awaited.value_or(stuck->rank_op); }
};

bool has_open_kernel(const StuckOp& stuck) {
  return std::ranges::any_of(stuck.rank_op.member->open,
                             [](const OpenWork& work) { return !work.connection; });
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

class HangSearch {
 public:
  explicit HangSearch(const Job& job) : job_(job), missing_(job.missing_ranks()) {}

  void add(const StuckOp& stuck) {
    if (stuck.rank_op.op->shape->is_in_call() && !stuck.on_gpu) {
      calls_.try_emplace(stuck.rank_op.member->owner, stuck);
      return;
    }
    stuck_ops_.push_back(stuck);
    waits_for_peers_[stuck.rank_op.member->owner] |= stuck.on_gpu;
    if (!stuck.on_gpu) return;
    begun_.insert(stuck.rank_op.op);
    Nanos& first = first_begun_call_.try_emplace(stuck.rank_op.member->owner, kForever).first->second;
    first = std::min(first, stuck.rank_op.op->call);
  }

  std::vector<Finding> explain() {
    if (!stuck_ops_.empty() || !calls_.empty()) clocks_ = estimate_clocks(job_);
    std::set<std::pair<const Comm*, OpKey>> asked;
    for (const StuckOp& stuck : stuck_ops_) {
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
    if (begun_.empty()) look_for_absent_ranks();
    if (begun_.empty() && suspects_.empty()) look_at_calls();
    look_for_more_absent_ranks();
    forget_gpus_behind_broadcasts();
    note_waits();
    const std::vector<Suspect> seen_directly = suspects_;
    follow_unseen_waits();
    tell_calls_from_absences();
    if (std::ranges::count(suspects_, kUnknown, &Suspect::cause) == 0) suspect_all_that_are_stuck();
    if (suspects_.empty()) return {};
    if (likeliest().cause == kDeadlock) keep_those_astray();
    if (likeliest().cause == kNodeStuck) keep_to_one_host();
    if (likeliest().cause == kNeverCalled) turn_to_extra_callers();
    for (Suspect& one : suspects_)
      if (one.cause == kNeverCalled && has_left(*one.rank)) one.cause = kLeft;
    std::vector<Finding> findings{finding_for(likeliest())};
    // With stamps, a GPU that has begun no kernel is not waiting on NVLink.
    std::ranges::copy_if(seen_directly, std::back_inserter(suspects_), [this](const Suspect& one) {
      return one.cause == kGpuStuck && waiting_unseen_.contains(one.rank) && has_gpu_timing(*one.rank);
    });
    for (const Cause cause : {kDied, kLeft, kNeverCalled, kGpuStuck})
      if (const Suspect* further = further_culprit(cause)) findings.push_back(finding_for(*further));
    return findings;
  }

  std::optional<doubt::Standstill> standstill() const {
    if (stuck_ops_.empty()) return std::nullopt;
    doubt::Standstill doubt{{}, std::ranges::min(stuck_ops_, {}, &StuckOp::quiet).quiet};
    for (const auto& [rank, for_peers] : waits_for_peers_) doubt.ranks.push_back(rank->number);
    std::ranges::sort(doubt.ranks);
    return doubt;
  }

 private:
  Suspect likeliest() const {
    return std::ranges::min(suspects_, {},
                            [](const Suspect& one) { return std::pair(one.cause, one.number); });
  }

  // Ranks can wait for the first culprit unseen, as on the host or in DeepEP's kernels. Then many do.
  const Suspect* further_culprit(Cause cause) const {
    const Suspect first = likeliest();
    if (first.cause >= cause || first.cause == kExtraCall || first.cause == kInCall ||
        first.cause == kLinkStopped)
      return nullptr;
    const auto found = std::ranges::find(suspects_, cause, &Suspect::cause);
    if (found == suspects_.end() ||
        (cause == kGpuStuck ? !has_open_kernel(*found->stuck) : waits_for_peers_.contains(found->rank)))
      return nullptr;
    const bool stands_alone = std::ranges::none_of(suspects_, [&](const Suspect& one) {
      return one.rank == found->rank ? one.cause < cause : one.cause == cause;
    });
    return stands_alone && !may_wait_in_broadcast(*found->rank) ? &*found : nullptr;
  }

  // A GPU that has not begun may wait unseen in a Broadcast, for any other that has not.
  void forget_gpus_behind_broadcasts() {
    std::set<const Rank*> unbegun;
    for (const Suspect& one : suspects_)
      if (one.cause == kGpuStuck || one.cause == kNeverCalled) unbegun.insert(one.rank);
    if (unbegun.size() < 2) return;
    const bool is_any_clear =
        std::ranges::any_of(suspects_, [](const Suspect& one) { return one.cause == kNeverCalled; }) ||
        std::ranges::any_of(unbegun, [](const Rank* rank) { return !may_wait_in_broadcast(*rank); });
    const std::set<const Rank*> first = is_any_clear ? std::set<const Rank*>() : first_in_broadcast(unbegun);
    std::erase_if(suspects_, [&](const Suspect& one) {
      if (one.cause == kNodeStuck) return !is_any_clear;  // its sends may be queued behind the Broadcast's
      return one.cause == kGpuStuck && may_wait_in_broadcast(*one.rank) && !first.contains(one.rank);
    });
    for (Suspect& one : suspects_)
      if (one.cause == kGpuStuck && first.size() > 1) one.cause = kUnknown;
  }

  void suspect_all_that_are_stuck() {
    for (const StuckOp& stuck : stuck_ops_) {
      const Rank* rank = stuck.rank_op.member->owner;
      // GPUs that have not begun may merely be computing.
      if (stuck.on_gpu || stuck.reported) suspects_.push_back({kUnknown, rank, rank->number, &stuck});
    }
  }

  void note_waits() {
    for (const Suspect& one : suspects_)
      if (one.cause != kNodeStuck && one.cause != kExtraCall) graph_.add(one.waiter(), one.number);
  }

  // A rank that waits elsewhere is a victim, unless the waits go round in a circle.
  void keep_those_astray() {
    std::vector<WaitFor> waits;
    for (const Suspect& one : suspects_)
      if (one.cause == kDeadlock) waits.push_back({one.stuck, one.rank});
    astray_ = astray_in_deadlock(stuck_ops_, waits);
    const auto is_astray = [&](const Suspect& one) {
      return one.cause == kDeadlock && astray_.ranks.contains(one.rank);
    };
    if (std::ranges::any_of(suspects_, is_astray)) {
      std::erase_if(suspects_, std::not_fn(is_astray));
    } else {
      std::erase_if(suspects_, [](const Suspect& one) { return one.cause == kDeadlock; });
    }
  }

  // Where collectives point to different hosts, none can be trusted.
  void keep_to_one_host() {
    const std::string& host = likeliest().rank->process->identity().host;
    const auto is_stalled = [](const Suspect& one) { return one.cause == kNodeStuck; };
    const auto is_elsewhere = [&](const Suspect& one) {
      return is_stalled(one) && one.rank->process->identity().host != host;
    };
    if (std::ranges::any_of(suspects_, is_elsewhere)) std::erase_if(suspects_, is_stalled);
  }

  void turn_to_extra_callers() {
    const Suspect first = likeliest();
    std::set<const Rank*> absent;
    for (const Suspect& one : suspects_)
      if (one.cause == kNeverCalled) absent.insert(one.rank);
    const std::set<const Rank*> callers = extra_callers(first.waiter(), absent);
    if (!callers.empty()) suspects_.clear();
    for (const Rank* caller : callers)
      suspects_.push_back({.cause = kExtraCall,
                           .rank = caller,
                           .number = caller->number,
                           .stuck = first.stuck,
                           .awaited = first.awaited});
  }

  // A rank inside a call waits there for a peer, which any rank with no record may be.
  void tell_calls_from_absences() {
    const auto is_in_call = [this](const Suspect& one) {
      return one.cause == kNeverCalled && calls_.contains(one.rank);
    };
    if (std::ranges::count(suspects_, kMissing, &Suspect::cause) > 0) std::erase_if(suspects_, is_in_call);
    for (Suspect& one : suspects_)
      if (is_in_call(one)) one.cause = kInCall;
  }

  // NCCL does not say for which peer a call waits, but it must be one that waits for nothing itself.
  void look_at_calls() {
    const auto first = std::ranges::min_element(
        calls_, {}, [](const auto& entry) { return std::pair(!entry.second.reported, entry.first->number); });
    if (first == calls_.end() || !first->second.reported) return;
    const StuckOp& stuck = first->second;
    const auto [caller, call] = stuck.rank_op;
    std::set<const Rank*> waiting;
    for (const Absence& absence : absences_in(job_, call->arrival - threshold::kClockDoubt))
      waiting.insert(absence.callers.begin(), absence.callers.end());
    for (int rank = 0; rank < caller->communicator->size; ++rank) {
      const CommMember* member = caller->communicator->member(rank);
      const Rank* owner = member ? member->owner : nullptr;
      if (!waiting.contains(owner) && !calls_.contains(owner) && !waits_for_peers_.contains(owner))
        look_at(rank, {}, stuck);
    }
    if (call->shape->is_p2p() && suspects_.size() > 1)
      for (Suspect& one : suspects_)
        if (one.cause == kNeverCalled || one.cause == kMissing) one.cause = kUnanswered;
    if (!suspects_.empty()) return;
    for (const auto& [rank, own] : calls_)
      suspects_.push_back(
          {calls_.size() == job_.ranks.size() ? kUnknown : kInCall, rank, rank->number, &own});
  }

  // In a tree, one rank's absence can keep all data from moving, so that no GPU is seen to have begun.
  void look_for_absent_ranks() {
    std::set<const Comm*> asked;
    for (const StuckOp& stuck : stuck_ops_) {
      const auto [member, op] = stuck.rank_op;
      if (!stuck.reported || op->shape->is_p2p() || !asked.insert(member->communicator).second) continue;
      for (const CommMember* other : member->communicator->members)
        if (!other->has_reached(op->key()) && fault_of(*other, op->key(), stuck) == kNeverCalled)
          suspects_.push_back({kNeverCalled, other->owner, other->owner->number, &stuck});
    }
  }

  // What waits for a second absent rank can be queued behind what waits for the first.
  void look_for_more_absent_ranks() {
    std::set<const Rank*> absent;
    for (const Suspect& one : suspects_)
      if (one.cause == kNeverCalled) absent.insert(one.rank);
    if (absent.empty()) return;
    std::set<const Comm*> asked;
    for (const StuckOp& stuck : stuck_ops_) {
      const auto [member, op] = stuck.rank_op;
      if (stuck.on_gpu || op->shape->is_p2p() || !asked.insert(member->communicator).second) continue;
      for (const CommMember* other : member->communicator->members)
        if (!absent.contains(other->owner) && !is_off(other->gpu_timing) &&
            !waits_for_peers_.contains(other->owner) && !calls_.contains(other->owner) &&
            fault_of(*other, op->key(), stuck) == kNeverCalled && !wait_at_end_of(*other->owner->process))
          suspects_.push_back({kNeverCalled, other->owner, other->owner->number, &stuck});
    }
  }

  void look_at_nodes(const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    stalled_ = stalled_nodes(comm, *stuck.rank_op.op);
    if (stalled_.size() != 1) return;
    const std::vector<const CommMember*>& node = comm.nodes[*stalled_.begin()];
    const auto waits_in_earlier_op = [&](const CommMember* member) {
      const Op* own = member->find(stuck.rank_op.op->key());
      const auto begun = first_begun_call_.find(member->owner);
      if (begun == first_begun_call_.end()) return false;
      return own ? begun->second < own->call : !member->may_be_silent_in(*stuck.rank_op.op);
    };
    if (std::ranges::any_of(node, waits_in_earlier_op)) return;
    for (const CommMember* member : node)
      suspects_.push_back({kNodeStuck, member->owner, member->owner->number, &stuck});
  }

  // Without stamps, a rank that has moved no data may wait for another of its node, or for its children.
  bool has_surely_not_begun(const CommMember& member, const Op& op, const StuckOp& stuck) const {
    if (op.shape->is_p2p() || has_open_kernel(stuck)) return true;
    return member.siblings().size() == 1 && (stalled_.empty() || stalled_.contains(member.node));
  }

  // Up to NCCL 2.26 a rank's records have a communicator only once it has called something there.
  bool is_called_by_few(const StuckOp& stuck) const {
    const Comm& comm = *stuck.rank_op.member->communicator;
    return missing_.empty() && 2 * std::ssize(comm.members) < comm.size && !stuck.rank_op.op->shape->is_p2p();
  }

  // A GPU that seems stuck may be in such a collective unseen, if its rank sends nothing there.
  void look_for_unseen_extra_calls() {
    for (const StuckOp& stuck : stuck_ops_) {
      const Rank* rank = stuck.rank_op.member->owner;
      const auto is_held_by_it = [&](const Suspect& one) {
        return one.rank == rank && (one.cause == kGpuStuck || one.cause == kNodeStuck);
      };
      if (!stuck.on_gpu && is_called_by_few(stuck) && std::ranges::any_of(suspects_, is_held_by_it))
        suspects_.push_back({kExtraCall, rank, rank->number, &stuck});
    }
  }

  void look_at(int rank_in_comm, const OpKey& key, const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    const CommMember* member = comm.member(rank_in_comm);
    if (member) {
      if (const std::optional<Cause> cause = fault_of(*member, key, stuck))
        suspects_.push_back({*cause, member->owner, member->owner->number, &stuck});
    } else if (&comm == job_.world) {
      suspects_.push_back({kMissing, nullptr, rank_in_comm, &stuck});
    } else if (is_called_by_few(stuck)) {
      for (const CommMember* caller : comm.members)
        suspects_.push_back({kExtraCall, caller->owner, caller->owner->number, &stuck});
    } else if (!std::exchange(all_missing_are_suspects_, true)) {
      // Its place in this communicator does not say which of the job's missing ranks it is.
      for (const int number : missing_) suspects_.push_back({kMissing, nullptr, number, &stuck});
    }
  }

  // Empty if that rank is not what `stuck` waits for.
  std::optional<Cause> fault_of(const CommMember& member, const OpKey& key, const StuckOp& stuck) const {
    const Process& process = *member.owner->process;
    const Op* op = member.find(key);
    const bool joined = member.has_reached(key), is_open = op && op->shape->is_open();
    const bool may_have_joined = joined || member.may_be_silent_in(*stuck.rank_op.op);
    if (is_frozen(process, stuck)) return kFrozen;
    if (const auto also_stuck = waits_for_peers_.find(member.owner); also_stuck != waits_for_peers_.end()) {
      const bool waits_for_peers = also_stuck->second;
      if (has_fallen_silent(process, stuck, clocks_) && process.captures.back().reason != "running")
        return kDiedWaiting;
      if (!waits_for_peers && is_open && has_surely_not_begun(member, *op, stuck)) return kGpuStuck;
      if (waits_for_peers && (!may_have_joined || (is_open && !begun_.contains(op)))) return kDeadlock;
      return std::nullopt;
    }
    if (has_fallen_silent(process, stuck, clocks_)) return kDied;
    if (op && has_open_kernel(stuck) && was_never_begun(member, *op)) return kGpuStuck;
    if (joined && !is_open) return std::nullopt;
    if (!has_record_of(process, stuck, clocks_)) return kMissing;
    // One that is still heard from merely waits too, with more patience or with later progress.
    if (joined) return was_heard_from_lately(process, stuck, clocks_) ? std::nullopt : std::optional(kDied);
    return may_have_joined ? std::nullopt : std::optional(kNeverCalled);
  }

  // A rank that holds up the network may itself wait on NVLink, for one that has not called what it has.
  void follow_unseen_waits() {
    const auto may_wait_unseen = [](const Suspect& one) {
      return one.cause == kNeverCalled || one.cause == kGpuStuck || one.cause == kNodeStuck;
    };
    const auto first = std::ranges::find_if(suspects_, may_wait_unseen);
    if (first == suspects_.end()) return;
    const std::vector<Absence> absences =
        absences_in(job_, first->stuck->rank_op.op->arrival - threshold::kClockDoubt);
    std::map<const Rank*, std::vector<const Absence*>> waits;
    for (const Absence& absence : absences)
      for (const Rank* caller : absence.callers) waits[caller].push_back(&absence);

    std::vector<Suspect> reached, ends;
    std::set<const Rank*> seen;
    std::set<const Absence*> followed;
    for (const Suspect& one : suspects_)
      if (may_wait_unseen(one) && waits.contains(one.rank) && seen.insert(one.rank).second)
        reached.push_back(one);
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const Suspect waiter = reached[next];
      for (const Absence* absence : waits.at(waiter.rank)) {
        if (!followed.insert(absence).second) continue;
        for (const Rank* rank : absence->absent) {
          graph_.add(absence->call, rank->number);
          if (!seen.insert(rank).second) continue;
          const Suspect absent{.cause = kNeverCalled,
                               .rank = rank,
                               .number = rank->number,
                               .stuck = waiter.stuck,
                               .awaited = absence->call};
          (waits.contains(rank) ? reached : ends).push_back(absent);
        }
      }
    }
    if (ends.empty()) return;  // they wait in a circle
    for (const Suspect& waiter : reached) waiting_unseen_.insert(waiter.rank);
    std::erase_if(suspects_,
                  [&](const Suspect& one) { return may_wait_unseen(one) && waits.contains(one.rank); });
    suspects_.insert(suspects_.begin(), ends.begin(), ends.end());
  }

  void look_at_links(const StuckOp& stuck) {
    for (const auto& [sender, channel, has_sent_all] : stopped_links_into(stuck.rank_op))
      suspects_.push_back({has_sent_all ? kDataLost : kLinkStopped, sender->owner, sender->owner->number,
                           &stuck, stuck.rank_op.member->owner, channel});
  }

  Finding finding_for(const Suspect& culprit) const {
    const auto [member, op] = culprit.waiter();
    Hang hang{.cause = culprit.cause, .op = named(*op, job_), .missing = missing_};
    if (op->shape->is_p2p()) hang.p2p_waiter = member->owner->number;
    if (culprit.receiver) hang.link = {named(*culprit.receiver), culprit.channel};
    for (const auto& [rank, for_peers] : waits_for_peers_)
      if (for_peers && !waiting_unseen_.contains(rank)) hang.waiting.push_back(rank->number);
    for (const Rank* rank : waiting_unseen_) hang.waiting.push_back(rank->number);
    std::set<int> suspects;
    for (const Suspect& other : suspects_)
      if (other.cause == culprit.cause) suspects.insert(other.number);
    for (const auto& [rank, call] : calls_) {
      if (rank == culprit.rank)
        hang.call = {named(*call.rank_op.op, job_), named(*call.rank_op.member->communicator)};
      if (!suspects.contains(rank->number)) hang.in_call.push_back(rank->number);
    }
    std::ranges::sort(hang.waiting);
    std::ranges::sort(hang.in_call);
    hang.broke_with_past = culprit.cause == kDeadlock && astray_.broke_with_past;
    hang.waits = graph_.waits(suspects, job_);
    if (culprit.rank && (culprit.cause == kNeverCalled || culprit.cause == kLeft ||
                         culprit.cause == kExtraCall || culprit.cause == kDeadlock)) {
      hang.last_calls.push_back(last_calls_of(*culprit.rank, job_));
      const std::vector<const CommMember*>& others = member->communicator->members;
      const auto other = std::ranges::find_if(
          others, [&](const CommMember* one) { return !suspects.contains(one->owner->number); });
      if (other != others.end()) {
        hang.last_calls.push_back(last_calls_of(*(*other)->owner, job_));
        hang.divergence = first_divergence(*culprit.rank, *(*other)->owner, job_);
      }
    }
    const NamedRank rank = culprit.rank ? named(*culprit.rank) : NamedRank{culprit.number};
    const Nanos until = culprit.stuck->rank_op.op->end();
    return {.rank = culprit.cause == kUnknown || culprit.cause == kUnanswered ? NamedRank() : rank,
            .comm = named(*member->communicator),
            .suspects = {suspects.begin(), suspects.end()},
            .cost_ns = culprit.stuck->quiet,
            .period = {until - static_cast<Nanos>(culprit.stuck->quiet), until},
            .details = std::move(hang)};
  }

  const Job& job_;
  const std::vector<int> missing_;
  Clocks clocks_;
  std::vector<StuckOp> stuck_ops_;
  std::map<const Rank*, bool> waits_for_peers_;  // has every rank that is stuck
  std::map<const Rank*, StuckOp> calls_;         // but those that are inside a call
  std::set<const Rank*> waiting_unseen_;
  std::set<const Op*> begun_;
  std::map<const Rank*, Nanos> first_begun_call_;
  std::vector<Suspect> suspects_;
  Astray astray_;
  WaitGraph graph_;
  std::set<std::size_t> stalled_;  // the nodes, in the collective that is being looked at
  bool all_missing_are_suspects_ = false;
};

}  // namespace

// One for each cause in a job, as a hang spreads to every communicator.
void find_hang(const Job& job, Verdict& verdict) {
  if (job.is_sampled()) return;  // it goes by what is absent
  HangSearch search(job);
  for (const Comm& comm : job.comms)
    for (const StuckOp& stuck : stuck_ops_of(comm)) search.add(stuck);
  const UnansweredCalls unanswered(job);
  for (const StuckOp& stuck : unanswered.stuck_ops()) search.add(stuck);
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
