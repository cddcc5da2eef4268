// Without GPU timing, an operation's own records rarely show when its GPU reached it. Others' can.
#include <algorithm>

#include "analysis/job/groups.h"
#include "analysis/job/parts.h"
#include "analysis/read/step_log.h"
#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

// When data came to a node from the network.
class Landings {
 public:
  Landings(std::span<CommMember* const> node, const NameTable& names) : names_(names) {
    for (const CommMember* member : node) {
      for (const auto& [connection, records] : member->connections) {
        if (connection.sends || connection.is_p2p) continue;
        Channel& channel = channels_[connection.channel];
        channel.connections.push_back(&records.steps);
        for (const ProxyStep& step : records.steps)
          channel.waits.push_back({step.time - static_cast<Nanos>(step.wait), step.time});
      }
    }
    for (auto& [number, channel] : channels_) std::ranges::sort(channel.waits, {}, &Period::end);
  }

  // For how much of the period the channel waited for data that came within it.
  Nanos time_starved(int channel, Period period) {
    const std::vector<Period>& waits = channels_[channel].waits;
    const auto first = std::ranges::upper_bound(waits, period.start, {}, &Period::end),
               last = std::ranges::upper_bound(waits, period.end, {}, &Period::end);
    return static_cast<Nanos>(time_within(united({first, last}), period));
  }

  // The latest time at which a first message came on that channel before the send; 0 if none did.
  Nanos latest_before(const Sending& sending) {
    const std::uint64_t first = message_id(sending.function, sending.number, 0, names_);
    Nanos latest = 0;
    for (const std::vector<ProxyStep>* steps : channels_[sending.first_channel].connections) {
      const auto found =
          std::ranges::lower_bound(*steps, first, {}, [](const ProxyStep& step) { return step.id; });
      if (found != steps->end() && found->id == first && found->time <= sending.first_ready)
        latest = std::max(latest, found->time);
    }
    return latest;
  }

 private:
  struct Channel {
    std::vector<const std::vector<ProxyStep>*> connections;
    std::vector<Period> waits;
  };

  const NameTable& names_;
  std::map<int, Channel> channels_;
};

// A sender begins with its own data, and goes on with its neighbours'. So a pause in its sending is a wait
// for another GPU of the node, except while the network kept the node waiting.
Nanos arrival_of_node(const Sending& sending, Landings& landings) {
  const auto pause = static_cast<Nanos>(sending.pause);
  return sending.first_ready + pause -
         landings.time_starved(sending.pause_channel, {sending.pause_end - pause, sending.pause_end});
}

struct NodeOp {
  std::vector<Op*> ops;
  std::optional<Nanos> arrival;
};

// In a tree, a send that follows a receive shows an arrival only if that data lay unread for a good part of
// the operation, and for longer than the rest took.
bool may_only_pass_on(const Sending& sending, const NodeOp& shared, Landings& landings) {
  const Nanos landing = landings.latest_before(sending);
  if (landing == 0) return false;
  Period span{kForever, 0};
  for (const Op* op : shared.ops)
    if (op->shape->is_timed())
      span = {std::min(span.start, op->end() - static_cast<Nanos>(op->duration)),
              std::max(span.end, op->end())};
  return sending.first_ready - landing <
         std::max(span.end - sending.first_ready, (span.end - span.start) / kUnreadParts);
}

void share_span(const NodeOp& shared, ShapeSet& shapes) {
  Period span{kForever, 0};
  for (const Op* op : shared.ops) {
    const Shape& shape = *op->shape;
    if (shape.source > Source::kProxy || (shape.source == Source::kProxy && !shape.is_timed()) ||
        (shape.flags & flag::kUnfinished))
      return;
    if (shape.is_timed()) span = {std::min(span.start, op->arrival), std::max(span.end, op->end())};
  }
  if (span.start == kForever) return;
  for (Op* op : shared.ops) {
    op->span(std::min(shared.arrival.value_or(span.start), span.end), span.end);
    shapes.alter(*op, [&](Shape& shape) {
      shape.arrival_known = shared.arrival.has_value();
      shape.of_node = true;
    });
  }
}

}  // namespace

void share_arrivals_in_groups(CommMember& member, ShapeSet& shapes) {
  for_each_group(member, [&](std::span<Op* const> group) {
    Nanos ready = kForever;
    for (const Op* op : group)
      if (op->shape->source == Source::kProxy && op->shape->arrival_known &&
          op->shape->function == Name::kSend)
        ready = std::min(ready, op->arrival);
    const bool is_timed = std::ranges::any_of(group, [](const Op* op) { return op->shape->is_timed(); });
    for (Op* op : group) {
      Shape shape = *op->shape;
      shape.is_in_timed_group = is_timed;
      if (ready != kForever && shape.source == Source::kProxy) {
        op->span(std::min(ready, op->end()), op->end());
        shape.arrival_known = true;
      }
      op->shape = shapes.keep(shape);
    }
  });
}

void share_arrivals_in_node(std::span<CommMember* const> node, const NameTable& names, ShapeSet& shapes) {
  std::map<OpKey, NodeOp> collectives;
  Landings landings(node, names);
  for (CommMember* member : node) {
    for (Op& op : member->ops)
      if (!op.shape->is_p2p() && !op.shape->only_position) collectives[op.key()].ops.push_back(&op);
  }
  for (const CommMember* member : node) {
    for (const Sending& sending : member->sendings) {
      const Op* op = member->find(sending.key());
      NodeOp& shared = collectives[sending.key()];
      if (op && !op->shape->in_tree()) {
        shared.arrival = std::max(shared.arrival.value_or(0), arrival_of_node(sending, landings));
      } else if (op && !may_only_pass_on(sending, shared, landings)) {  // it has the data of the whole node
        shared.arrival = std::min(shared.arrival.value_or(kForever), sending.first_ready);
      }
    }
  }
  const std::set<Name>& miscounted = node.front()->communicator->miscounted;
  for (const auto& [key, collective] : collectives) {
    if (miscounted.contains(key.function)) {
      for (Op* op : collective.ops) shapes.alter(*op, [](Shape& shape) { shape.arrival_known = false; });
    } else {
      share_span(collective, shapes);
    }
  }
}

}  // namespace ringside::analysis
