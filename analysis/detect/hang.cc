#include <algorithm>
#include <map>

#include "analysis/detect/absences.h"
#include "analysis/detect/astray.h"
#include "analysis/detect/detectors.h"
#include "analysis/detect/stalled_nodes.h"
#include "analysis/detect/stuck_ops.h"
#include "analysis/detect/thresholds.h"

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
};

class HangSearch {
 public:
  explicit HangSearch(const Job& job) : job_(job), missing_(job.missing_ranks()) {}

  void add(const StuckOp& stuck) {
    stuck_ops_.push_back(stuck);
    waits_for_peers_[stuck.rank_op.member->owner] |= stuck.on_gpu;
    if (stuck.on_gpu) begun_.insert(stuck.rank_op.op);
  }

  std::optional<Finding> explain() {
    std::set<std::pair<const Comm*, OpKey>> asked;
    for (const StuckOp& stuck : stuck_ops_) {
      const auto [member, op] = stuck.rank_op;
      if (!stuck.on_gpu) continue;
      look_at_links(stuck);
      if (op->shape->is_p2p()) {
        look_at(op->shape->peer, op->key().seen_from_peer(member->rank), stuck);
      } else if (asked.emplace(member->communicator, op->key()).second) {
        look_at_nodes(stuck);
        for (int rank = 0; rank < member->communicator->size; ++rank) look_at(rank, op->key(), stuck);
      }
    }
    if (begun_.empty()) look_for_absent_ranks();
    follow_unseen_waits();
    for (const StuckOp& stuck : stuck_ops_) {
      const Rank* rank = stuck.rank_op.member->owner;
      // GPUs that have not begun may merely be computing.
      if (stuck.on_gpu || stuck.reported) suspects_.push_back({kUnknown, rank, rank->number, &stuck});
    }
    if (suspects_.empty()) return std::nullopt;
    if (likeliest().cause == kDeadlock) keep_those_astray();
    if (likeliest().cause == kNeverCalled) turn_to_extra_callers();
    return finding_for(likeliest());
  }

 private:
  Suspect likeliest() const {
    return std::ranges::min(suspects_, {},
                            [](const Suspect& one) { return std::pair(one.cause, one.number); });
  }

  void keep_those_astray() {
    std::vector<WaitFor> waits;
    for (const Suspect& one : suspects_)
      if (one.cause == kDeadlock) waits.push_back({one.stuck, one.rank});
    const std::set<const Rank*> astray = astray_in_deadlock(stuck_ops_, waits);
    const auto is_astray = [&](const Suspect& one) {
      return one.cause == kDeadlock && astray.contains(one.rank);
    };
    if (std::ranges::any_of(suspects_, is_astray)) std::erase_if(suspects_, std::not_fn(is_astray));
  }

  void turn_to_extra_callers() {
    const Suspect first = likeliest();
    std::set<const Rank*> absent;
    for (const Suspect& one : suspects_)
      if (one.cause == kNeverCalled) absent.insert(one.rank);
    const std::set<const Rank*> callers = extra_callers(first.awaited.value_or(first.stuck->rank_op), absent);
    if (!callers.empty()) suspects_.clear();
    for (const Rank* caller : callers)
      suspects_.push_back({.cause = kExtraCall,
                           .rank = caller,
                           .number = caller->number,
                           .stuck = first.stuck,
                           .awaited = first.awaited});
  }

  static bool has_died(const Process& process, const StuckOp& stuck) {
    return std::ranges::any_of(process.captures, [&](const CaptureHeader& capture) {
      // The ranks of a job that is killed for hanging are all dead, but they lived through the hang.
      const bool early = static_cast<double>(stuck.rank_op.op->end() - capture.stopped) >
                         std::max<double>(stuck.quiet / 2, threshold::kClockDoubt);
      return capture.type == CaptureType::kMap && capture.reason != "exit" && early;
    });
  }

  static bool has_record_of(const Process& process, const StuckOp& stuck) {
    return std::ranges::any_of(process.captures, [&](const CaptureHeader& capture) {
      return capture.reason == "exit" ||
             capture.stopped + threshold::kClockDoubt >= stuck.rank_op.op->arrival;
    });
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

  void look_at_nodes(const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    stalled_ = stalled_nodes(comm, *stuck.rank_op.op);
    if (stalled_.size() != 1) return;
    for (const CommMember* member : comm.nodes[*stalled_.begin()])
      suspects_.push_back({kNodeStuck, member->owner, member->owner->number, &stuck});
  }

  // Without stamps, a rank that has moved no data may wait for another of its node, or for its children.
  bool has_surely_not_begun(const CommMember& member, const Op& op, const StuckOp& stuck) const {
    const auto is_kernel = [](const OpenWork& work) { return !work.connection; };
    if (op.shape->is_p2p() || std::ranges::any_of(stuck.rank_op.member->open, is_kernel)) return true;
    return member.siblings().size() == 1 && (stalled_.empty() || stalled_.contains(member.node));
  }

  void look_at(int rank_in_comm, const OpKey& key, const StuckOp& stuck) {
    const Comm& comm = *stuck.rank_op.member->communicator;
    const CommMember* member = comm.member(rank_in_comm);
    if (member) {
      if (const std::optional<Cause> cause = fault_of(*member, key, stuck))
        suspects_.push_back({*cause, member->owner, member->owner->number, &stuck});
    } else if (&comm == job_.world) {
      suspects_.push_back({kMissing, nullptr, rank_in_comm, &stuck});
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
    if (const auto also_stuck = waits_for_peers_.find(member.owner); also_stuck != waits_for_peers_.end()) {
      const bool waits_for_peers = also_stuck->second;
      if (!waits_for_peers && is_open && has_surely_not_begun(member, *op, stuck)) return kGpuStuck;
      if (waits_for_peers && (!joined || (is_open && !begun_.contains(op)))) return kDeadlock;
      return std::nullopt;
    }
    if (has_died(process, stuck)) return kDied;
    if (joined && !is_open) return std::nullopt;
    if (!has_record_of(process, stuck)) return kMissing;
    if (!joined && member.may_be_silent_in(*stuck.rank_op.op)) return std::nullopt;
    return joined ? kDied : kNeverCalled;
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

  // Under PXN, the sends of several ranks through one NIC to one receiver leave together.
  static bool waits_for_bundle(const CommMember& sender, const OpenWork& send) {
    const auto carrier_of = [](const CommMember& member, const OpenWork& work) {
      return work.carrier ? work.carrier : member.owner->process;
    };
    return send.connection->is_p2p && std::ranges::any_of(sender.siblings(), [&](const CommMember* sibling) {
             return sibling != &sender && std::ranges::any_of(sibling->open, [&](const OpenWork& other) {
                      return other.connection == send.connection && other.waiting_for == kGpuWait &&
                             carrier_of(*sibling, other) == carrier_of(sender, send);
                    });
           });
  }

  // A link has stopped if its receiver waits for data that its sender has handed over.
  void look_at_links(const StuckOp& stuck) {
    const CommMember& receiver = *stuck.rank_op.member;
    for (const OpenWork& work : receiver.open) {
      if (!work.connection || work.connection->sends || work.waiting_for != kWireWait ||
          !is_work_of(work, *stuck.rank_op.op))
        continue;
      const CommMember* sender = receiver.communicator->member(work.connection->peer);
      const Op* op = sender ? sender->find(stuck.rank_op.op->key().seen_from_peer(receiver.rank)) : nullptr;
      if (!op) continue;
      const Connection far_end{receiver.rank, work.connection->channel, true, work.connection->is_p2p};
      const auto send = std::ranges::find_if(sender->open, [&](const OpenWork& one) {
        return one.connection == far_end && is_work_of(one, *op);
      });
      const bool has_ended = send == sender->open.end();
      const bool holds_data =
          !has_ended && (send->waiting_for == kWireWait || send->waiting_for == kCreditWait ||
                         send->bytes_done > work.bytes_done);
      if (has_ended || (holds_data && !waits_for_bundle(*sender, *send)))
        suspects_.push_back({has_ended ? kDataLost : kLinkStopped, sender->owner, sender->owner->number,
                             &stuck, receiver.owner, far_end.channel});
    }
  }

  Finding finding_for(const Suspect& culprit) const {
    const auto [member, op] = culprit.awaited.value_or(culprit.stuck->rank_op);
    Hang hang{.cause = culprit.cause, .op = named(*op, job_), .missing = missing_};
    if (op->shape->is_p2p()) hang.p2p_waiter = member->owner->number;
    if (culprit.receiver) hang.link = {named(*culprit.receiver), culprit.channel};
    for (const auto& [rank, for_peers] : waits_for_peers_)
      if (for_peers && !waiting_unseen_.contains(rank)) hang.waiting.push_back(rank->number);
    for (const Rank* rank : waiting_unseen_) hang.waiting.push_back(rank->number);
    std::sort(hang.waiting.begin(), hang.waiting.end());
    std::set<int> suspects;
    for (const Suspect& other : suspects_)
      if (other.cause == culprit.cause) suspects.insert(other.number);
    if (culprit.rank &&
        (culprit.cause == kNeverCalled || culprit.cause == kExtraCall || culprit.cause == kDeadlock)) {
      hang.last_calls.push_back(last_calls_of(*culprit.rank, job_));
      const std::vector<const CommMember*>& others = member->communicator->members;
      const auto other = std::ranges::find_if(
          others, [&](const CommMember* one) { return !suspects.contains(one->owner->number); });
      if (other != others.end()) hang.last_calls.push_back(last_calls_of(*(*other)->owner, job_));
    }
    const NamedRank rank = culprit.rank ? named(*culprit.rank) : NamedRank{culprit.number};
    const Nanos until = culprit.stuck->rank_op.op->end();
    return {.rank = culprit.cause == kUnknown ? NamedRank() : rank,
            .comm = named(*member->communicator),
            .suspects = {suspects.begin(), suspects.end()},
            .cost_ns = culprit.stuck->quiet,
            .period = {until - static_cast<Nanos>(culprit.stuck->quiet), until},
            .details = std::move(hang)};
  }

  const Job& job_;
  const std::vector<int> missing_;
  std::vector<StuckOp> stuck_ops_;
  std::map<const Rank*, bool> waits_for_peers_;  // has every rank that is stuck
  std::set<const Rank*> waiting_unseen_;
  std::set<const Op*> begun_;
  std::vector<Suspect> suspects_;
  std::set<std::size_t> stalled_;  // the nodes, in the collective that is being looked at
  bool all_missing_are_suspects_ = false;
};

}  // namespace

// One for a job, as a hang spreads to every communicator.
void find_hang(const Job& job, Verdict& verdict) {
  if (job.is_sampled()) return;  // it goes by what is absent
  HangSearch search(job);
  for (const Comm& comm : job.comms)
    for (const StuckOp& stuck : stuck_ops_of(comm)) search.add(stuck);
  std::optional<Finding> hang = search.explain();
  if (!hang) return;
  const auto explains_it = [&](const Finding& other) {
    return other.as<Mismatch>() && other.comm.hash == hang->comm.hash;
  };
  if (std::ranges::none_of(verdict.findings, explains_it)) verdict.add(std::move(*hang));
}

}  // namespace ringside::analysis
