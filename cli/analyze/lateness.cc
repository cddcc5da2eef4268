#include "cli/analyze/lateness.h"

namespace ringside::cli {
namespace {

double queue_of(const Op& op) { return static_cast<double>(op.arrival - op.call); }

}  // namespace

Peers::Peers(std::vector<double> values) : sorted_(std::move(values)) { std::ranges::sort(sorted_); }

double Peers::typical_beside(double own) const {
  const auto other = [&](std::size_t place) { return sorted_[sorted_[place] < own ? place : place + 1]; };
  return (other((size() - 2) / 2) + other((size() - 1) / 2)) / 2;
}

void for_each_lateness(const Comm& comm, const std::function<void(const Lateness&)>& visit) {
  std::vector<Party> timed;
  for_each_meeting(comm, [&](std::span<const Party> parties) {
    timed.clear();
    for (const Party& party : parties)
      if (party.op->shape->is_timed() && party.op->shape->arrival_known) timed.push_back(party);
    if (timed.size() < 2 || timed[0].op->number == 0 || timed[0].seat == timed[1].seat) return;
    std::vector<double> blocked, queued;
    for (const Party& party : timed) {
      blocked.push_back(party.op->blocked);
      queued.push_back(queue_of(*party.op));
    }
    const Peers in_op(std::move(blocked)), in_queue(std::move(queued));
    for (const Party& party : timed) {
      const double queue = queue_of(*party.op);
      visit({party, in_op.typical_beside(party.op->blocked) - party.op->blocked,
             queue - in_queue.typical_beside(queue)});
    }
  });
}

}  // namespace ringside::cli
