// Pairs each message's two ends, to tell its time on the wire from time spent waiting for a late rank.
#include <bit>
#include <map>
#include <numeric>

#include "analysis/job/parts.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// Two hosts' clocks are taken to drift apart no faster than this.
constexpr double kMaxDrift = 200e-6;

struct Message {
  ProxyStep sent, received;
  Nanos delay() const { return received.time - sent.time; }
};

std::vector<Message> pair_up(const std::vector<ProxyStep>& sent, const std::vector<ProxyStep>& received) {
  std::vector<Message> messages;
  auto other = received.begin();
  for (const ProxyStep& step : sent) {
    while (other != received.end() && other->id < step.id) ++other;
    if (other != received.end() && other->id == step.id && step.level != kNotDrawn &&
        other->level != kNotDrawn)
      messages.push_back({step, *other});
  }
  std::ranges::sort(messages, {}, [](const Message& message) { return message.sent.time; });
  return messages;
}

// How much longer each message took than the quickest near it, which needs no common clock. The very quickest
// are not believed, as a sender that loses its core notes a post late.
std::vector<double> delays_above_least(const std::vector<Message>& messages) {
  constexpr std::size_t kDisbelieved = 2, kEnoughToDisbelieve = 16;
  std::vector<Nanos> delays = transformed(messages, &Message::delay);
  const std::size_t place = messages.size() < kEnoughToDisbelieve ? 0 : kDisbelieved;
  std::ranges::nth_element(delays, delays.begin() + static_cast<std::ptrdiff_t>(place));
  const auto delay_of = [&, least = delays[place]](std::size_t at) {
    return std::max(messages[at].delay(), least);
  };
  std::vector<double> excess(messages.size());
  const auto carry = [&](std::size_t from, std::size_t to) {
    const auto apart = static_cast<double>(std::abs(messages[to].sent.time - messages[from].sent.time));
    const auto growth = static_cast<double>(delay_of(to) - delay_of(from));
    excess[to] = std::max(excess[to], excess[from] + growth - kMaxDrift * apart);
  };
  for (std::size_t at = 1; at < messages.size(); ++at) carry(at - 1, at);
  for (std::size_t at = messages.size(); at-- > 1;) carry(at, at - 1);
  return excess;
}

// A late sender lengthens only the receiver's wait, and a late receiver only the sender's. A socket ends a
// send once it is in the kernel's buffer, so there the delay has to stand in for the sender's wait. The
// longest quarter of those delays is cut back, as a receiver's thread that lost its core looks the same,
// unless the sender retransmitted just then.
std::vector<Transfer> transfers_of(const std::vector<Message>& messages, const Process& sender) {
  const std::vector<double> delays = delays_above_least(messages);
  std::vector<Transfer> transfers;
  transfers.reserve(messages.size());
  std::vector<float> paces;
  for (const auto& [sent, received] : messages) {
    const float wire =
        std::min(std::max(sent.wait, static_cast<float>(delays[transfers.size()])), received.wait);
    const unsigned level = std::max<unsigned>(sent.level, received.level);
    transfers.push_back({sent.bytes, wire, received.time, static_cast<float>(1U << level)});
    if (sent.bytes > 0) paces.push_back(wire / static_cast<float>(sent.bytes));
  }
  if (paces.empty()) return transfers;
  const float limit = percentile(paces, 75);
  std::vector<Period> lossy;
  for (const Reading& reading : sender.readings_of(Measure::kRetransmits))
    if (reading.amount > 0) lossy.push_back({reading.start, reading.end});
  lossy = united(std::move(lossy));
  for (std::size_t at = 0; at < transfers.size(); ++at) {
    if (holds(lossy, {messages[at].sent.time, messages[at].sent.time})) continue;
    auto& [bytes, wire, time, weight] = transfers[at];
    wire = std::min(wire, std::max(messages[at].sent.wait, limit * static_cast<float>(bytes)));
  }
  return transfers;
}

using SampledSteps = std::vector<SampledStep>;

double weight_of(const SampledSteps& steps) {
  return std::transform_reduce(steps.begin(), steps.end(), 0.0, std::plus(),
                               [](const SampledStep& step) { return static_cast<double>(step.weight); });
}

// That many, from the shortest wait to the longest, each standing for an equal part of the weight.
SampledSteps evenly_weighted(SampledSteps steps, std::size_t count) {
  std::ranges::sort(steps, {}, &SampledStep::wait);
  const double part = weight_of(steps) / static_cast<double>(count);
  SampledSteps picked;
  double passed = 0;
  for (const SampledStep& step : steps) {
    passed += step.weight;
    while (picked.size() < count && (static_cast<double>(picked.size()) + 0.5) * part <= passed)
      picked.push_back(step);
  }
  return picked;
}

// No message has both ends sampled, so short waits are paired with short ones, and long with long.
void add_sampled_link(Link link, const SampledSteps& sent, const SampledSteps& received,
                      std::vector<Link>& links) {
  if (sent.empty() || received.empty()) return;
  link.are_ends_paired = false;
  const auto weight = static_cast<float>(std::ranges::max(sent, {}, &SampledStep::weight).weight);
  std::map<int, SampledSteps> sent_by_size, received_by_size;
  for (const SampledStep& step : sent) sent_by_size[std::bit_width(step.bytes)].push_back(step);
  for (const SampledStep& step : received) received_by_size[std::bit_width(step.bytes)].push_back(step);
  for (const auto& [size, steps] : sent_by_size) {
    const auto count = std::min(static_cast<std::size_t>(weight_of(steps) / weight), steps.size());
    const SampledSteps sends = evenly_weighted(steps, count),
                       receives = evenly_weighted(received_by_size[size], count);
    for (std::size_t at = 0; at < std::min(sends.size(), receives.size()); ++at)
      link.transfers.push_back({sends[at].bytes, std::min(sends[at].wait, receives[at].wait), 0, weight});
  }
  if (!link.transfers.empty()) links.push_back(std::move(link));
}

double overlap_of(const std::vector<SampledProxyOp>& ops) {
  double waited = 0, busy = 0;
  for (const SampledProxyOp& op : ops) {
    waited += op.waited;
    busy += op.busy;
  }
  return busy > 0 ? waited / busy : 1;
}

// Under PXN a receiver takes the sends of several ranks from one NIC as one, and none leaves before all are
// posted.
std::vector<const ConnectionRecords*> others_in_bundle(const Link& link, const Connection& connection) {
  std::vector<const ConnectionRecords*> others;
  for (const CommMember* sibling : link.sender->siblings()) {
    const auto sent = sibling->connections.find(connection);
    if (connection.is_p2p && sibling != link.sender && sent != sibling->connections.end() &&
        (sent->second.via < 0 ? sibling->rank : sent->second.via) == link.carrier->rank)
      others.push_back(&sent->second);
  }
  return others;
}

// Each message then counts from the last post that it may have waited for.
void wait_for_bundle(std::vector<Message>& messages, const std::vector<const ConnectionRecords*>& others) {
  std::vector<Nanos> posts;
  for (const ConnectionRecords* other : others)
    for (const ProxyStep& step : other->steps) posts.push_back(step.time);
  if (posts.empty()) return;
  std::ranges::sort(posts);
  Nanos end = 0;
  for (auto& [sent, received] : messages) {
    end = std::max(end, sent.time) + static_cast<Nanos>(sent.wait);
    const auto later = std::ranges::upper_bound(posts, end);
    if (later != posts.begin()) sent.time = std::max(sent.time, *std::prev(later));
    sent.wait = std::min(sent.wait, static_cast<float>(end - sent.time));
  }
}

void add_traced_link(Link link, const std::vector<Message>& messages, std::vector<Link>& links) {
  if (messages.empty()) return;
  link.transfers = transfers_of(messages, *link.carrier->owner->process);
  link.least_delay = std::ranges::min(messages, {}, &Message::delay).delay();
  links.push_back(std::move(link));
}

}  // namespace

void add_links(const Comm& comm, std::vector<Link>& links) {
  for (const CommMember* sender : comm.members) {
    std::map<const CommMember*, std::set<Name>> miscounted;  // by receiver
    for (const auto& [connection, sent] : sender->connections) {
      const CommMember* receiver = connection.sends ? comm.member(connection.peer) : nullptr;
      if (!receiver) continue;
      const auto far_end =
          receiver->connections.find({sender->rank, connection.channel, false, connection.is_p2p});
      if (far_end == receiver->connections.end()) continue;
      const ConnectionRecords& received = far_end->second;
      const CommMember* carrier = comm.member(sent.via);
      const Link link{.sender = sender,
                      .receiver = receiver,
                      .carrier = carrier ? carrier : sender,
                      .channel = connection.channel,
                      .is_p2p = connection.is_p2p,
                      .unread = received.typical_unread,
                      .overlap = overlap_of(sent.sampled_ops)};
      const std::vector<const ConnectionRecords*> others = others_in_bundle(link, connection);
      std::vector<Message> messages = pair_up(sent.steps, received.steps);
      // Ends that count apart would pair one replay's send with another's receive.
      if (!comm.miscounted.empty() && !miscounted.contains(receiver))
        miscounted[receiver] = miscounted_among(std::array{sender, receiver});
      std::erase_if(messages, [&apart = miscounted[receiver]](const Message& one) {
        return apart.contains(one.sent.function);
      });
      wait_for_bundle(messages, others);
      add_traced_link(link, messages, links);
      if (others.empty()) add_sampled_link(link, sent.sampled_steps, received.sampled_steps, links);
    }
  }
}

}  // namespace ringside::analysis
