#include "cli/analyze/stalls.h"

namespace ringside::cli {
namespace {

// Where the watchdog or an abort has already vouched for the hang.
constexpr double kQuietWhenReported = 50 * kMillisecond;
constexpr double kLeastQuiet = kSecond, kTimesLongest = 5;

bool has_reported_a_hang(const Process& process) {
  return std::ranges::any_of(process.captures, [](const Capture* capture) {
    return capture->reason == "hang" || capture->reason == "abort";
  });
}

double patience_for(const Seat& seat) {
  double patience = kLeastQuiet;
  for (const Op& op : seat.ops)
    if (op.shape->is_timed() && op.number != 0) patience = std::max(patience, kTimesLongest * op.duration);
  return patience;
}

bool is_on_gpu(const Seat& seat, const Op& op) {
  const bool sends_first = involves_all(op.shape->function) || op.shape->function == Name::kSend;
  return op.shape->arrival_known || std::ranges::any_of(seat.open, [&](const OpenWork& work) {
           if (!is_work_of(work, op)) return false;
           if (!work.connection || work.bytes_done > 0) return true;
           const bool awaits_peer = work.waiting_for == kWireWait || work.waiting_for == kCreditWait;
           return awaits_peer && (work.connection->sends || !sends_first);
         });
}

}  // namespace

bool is_work_of(const OpenWork& work, const Op& op) {
  return work.function == op.shape->function && work.number == op.number &&
         (!op.shape->is_p2p() || !work.connection || work.connection->peer == op.shape->peer);
}

std::vector<Stall> stalls_of(const Seat& seat) {
  std::vector<const Op*> open;
  for (const Op& op : seat.ops)
    if (op.shape->is_open()) open.push_back(&op);
  if (open.empty()) return {};
  std::ranges::stable_sort(open, {}, &Op::call);
  const bool reported = has_reported_a_hang(*seat.owner->process);
  const double patience = reported ? kQuietWhenReported : patience_for(seat);
  std::vector<Stall> stalls;
  std::set<std::pair<Name, int>> queues;
  for (const Op* op : open) {
    const Nanos began = op->end() - static_cast<Nanos>(op->duration);
    const auto quiet = static_cast<double>(op->end() - std::max(seat.last_progress, began));
    const auto queue =
        op->shape->is_p2p() ? std::pair(op->shape->function, op->shape->peer) : std::pair(Name::kNone, -1);
    if (queues.insert(queue).second && quiet >= patience)
      stalls.push_back({{&seat, op}, quiet, is_on_gpu(seat, *op), reported});
  }
  return stalls;
}

}  // namespace ringside::cli
