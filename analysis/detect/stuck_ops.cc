#include "analysis/detect/stuck_ops.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"
#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

// A map does not say whether the watchdog has spoken, so a wait as long as its default vouches for itself.
constexpr double kWatchdogsDefault = 300 * kSecond;

double longest_operation(const CommMember& member) {
  double longest = 0;
  for (const Op& op : member.ops)
    if (op.shape->is_timed() && op.number != 0) longest = std::max<double>(longest, op.duration);
  return longest;
}

bool shows_that_gpu_began(const OpenWork& work) {
  const bool is_kernel = !work.connection;
  if (is_kernel || work.bytes_done > 0) return true;
  const bool awaits_peer = work.waiting_for == kWireWait || work.waiting_for == kCreditWait;
  // A receive is posted before the GPU gets there, so it counts only where no send would come first.
  return awaits_peer && (work.connection->sends || !starts_by_sending(work.function));
}

// While a first network send still waits for its data, the GPU has reached neither its group nor what
// follows, though their receives are posted. Returns when those begin, given what is open in the order of the
// calls.
Nanos first_call_not_reached(const CommMember& member, const std::vector<const Op*>& open) {
  auto first = std::ranges::find_if(open, [](const Op* op) {
    return op->shape->function == Name::kSend && op->shape->source != Source::kEnqueueOnly;
  });
  if (first == open.end() || is_on_gpu(member, **first)) return kForever;
  while (first != open.begin() && (*first)->shape->group_size > 1 && !(*first)->shape->opens_group) --first;
  const bool has_begun =
      std::any_of(first, open.end(), [](const Op* op) { return op->shape->arrival_known; });
  return has_begun ? kForever : (*first)->call;
}

std::vector<StuckOp> own_stuck_ops(const CommMember& member) {
  std::vector<const Op*> open;
  for (const Op& op : member.ops)
    if (op.shape->is_open()) open.push_back(&op);
  if (open.empty()) return {};
  std::ranges::stable_sort(open, {}, &Op::call);
  // A replay is reported when the GPU gets to it, and by then the host may have made later calls.
  if (std::ranges::any_of(open, [&](const Op* op) { return op->replay() > 0 && is_on_gpu(member, *op); }))
    std::erase_if(open, [&](const Op* op) { return op->replay() == 0 && !is_on_gpu(member, *op); });
  const auto carrier_has_reported = [](const OpenWork& work) {
    return work.carrier && has_reported_a_hang(*work.carrier);
  };
  const bool reported =
      has_reported_a_hang(*member.owner->process) || std::ranges::any_of(member.open, carrier_has_reported);
  const double patience = patience_for(longest_operation(member), reported);
  const Nanos not_reached = first_call_not_reached(member, open);
  std::vector<StuckOp> stuck_ops;
  std::set<std::pair<Name, int>> queues;
  for (const Op* op : open) {
    const Nanos began = op->end() - static_cast<Nanos>(op->duration);
    const auto quiet = static_cast<double>(op->end() - std::max(member.last_progress, began));
    const auto queue =
        op->shape->is_p2p() ? std::pair(op->shape->function, op->shape->peer) : std::pair(Name::kNone, -1);
    // A communicator's kernels run in order, though the proxy posts the receives of later ones.
    const bool is_behind = op->shape->is_p2p() != open.front()->shape->is_p2p() && !op->shape->arrival_known;
    if (queues.insert(queue).second && quiet >= patience && !is_behind)
      stuck_ops.push_back({{&member, op},
                           quiet,
                           op->call < not_reached && is_on_gpu(member, *op),
                           reported || quiet >= kWatchdogsDefault});
  }
  return stuck_ops;
}

}  // namespace

bool is_on_gpu(const CommMember& member, const Op& op) {
  const auto shows_it = [&](const OpenWork& work) {
    return is_work_of(work, op) && shows_that_gpu_began(work);
  };
  return op.shape->arrival_known || std::ranges::any_of(member.open, shows_it);
}

double patience_for(double longest_wait, bool is_reported) {
  constexpr Nanos kStillMoving = 50 * kMillisecond;
  if (is_reported) return kStillMoving;
  return std::clamp<double>(threshold::kTimesLongest * longest_wait, threshold::kLongStop, kWatchdogsDefault);
}

bool has_reported_a_hang(const Process& process) {
  bool is_reported = false;
  for (const CaptureHeader& capture : process.captures) {
    if (capture.reason == "hang" || capture.reason == "abort") is_reported = true;
    if (capture.reason == "resumed") is_reported = false;
  }
  return is_reported;
}

bool is_work_of(const OpenWork& work, const Op& op) {
  return work.function == op.shape->function && work.number == op.number &&
         (!op.shape->is_p2p() || !work.connection || work.connection->peer == op.shape->peer);
}

bool is_send_of(const OpenWork& work, const Op& op) {
  return work.connection && work.connection->sends && is_work_of(work, op);
}

bool is_receive_of(const OpenWork& work, const Op& op) {
  return work.connection && !work.connection->sends && is_work_of(work, op);
}

bool has_received_all(const RankOp& own) {
  bool has_work = false;
  for (const OpenWork& work : own.member->open) {
    if (!is_receive_of(work, *own.op)) continue;
    if (work.bytes_done == 0 || work.waiting_for != kUnknownWait) return false;
    has_work = true;
  }
  return has_work;
}

bool is_held_by_its_kernel_alone(const RankOp& own) {
  const auto is_its_network_work = [&](const OpenWork& work) {
    return work.connection && is_work_of(work, *own.op);
  };
  return own.op->shape->source == Source::kProxy && !own.member->open.empty() &&
         std::ranges::none_of(own.member->open, is_its_network_work);
}

std::vector<StuckOp> stuck_ops_of(const Comm& comm) {
  std::vector<StuckOp> all;
  for (const CommMember* member : comm.members)
    std::ranges::copy(own_stuck_ops(*member), std::back_inserter(all));
  std::set<OpKey> holding_all;
  for (const StuckOp& stuck : all)
    if (involves_all(stuck.rank_op.op->shape->function)) holding_all.insert(stuck.rank_op.op->key());
  // A rank with no network work in a collective is held by it too.
  std::erase_if(all, [&](const StuckOp& stuck) {
    const RankOp& own = stuck.rank_op;
    return !own.op->shape->arrival_known && std::ranges::any_of(holding_all, [&](const OpKey& key) {
      const Op* earlier = own.member->find(key);
      return earlier && earlier->shape->source == Source::kEnqueueOnly && !earlier->shape->only_position &&
             earlier->call < own.op->call;
    });
  });
  return all;
}

}  // namespace ringside::analysis
