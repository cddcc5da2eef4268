#include "cli/job/links.h"

#include <bit>
#include <map>
#include <numeric>

#include "common/base/percentile.h"

namespace ringside::cli {
namespace {

// Two hosts' clocks are taken to drift apart no faster than this.
constexpr double kMaxDrift = 200e-6;

struct Message {
  Step sent, received;
  Nanos delay() const { return received.time - sent.time; }
};

std::vector<Message> pair_up(std::vector<Step>& sent, std::vector<Step>& received) {
  std::ranges::sort(sent, {}, &Step::id);
  std::ranges::sort(received, {}, &Step::id);
  std::vector<Message> messages;
  auto other = received.begin();
  for (const Step& step : sent) {
    while (other != received.end() && other->id < step.id) ++other;
    const bool repeated = !messages.empty() && messages.back().sent.id == step.id;
    if (other != received.end() && other->id == step.id && !repeated) messages.push_back({step, *other});
  }
  std::ranges::sort(messages, {}, [](const Message& message) { return message.sent.time; });
  return messages;
}

// How much longer each message took than the quickest near it, which needs no common clock.
std::vector<double> delays_above_least(const std::vector<Message>& messages) {
  std::vector<double> excess(messages.size());
  const auto carry = [&](std::size_t from, std::size_t to) {
    const auto apart = static_cast<double>(std::abs(messages[to].sent.time - messages[from].sent.time));
    const auto growth = static_cast<double>(messages[to].delay() - messages[from].delay());
    excess[to] = std::max(excess[to], excess[from] + growth - kMaxDrift * apart);
  };
  for (std::size_t at = 1; at < messages.size(); ++at) carry(at - 1, at);
  for (std::size_t at = messages.size(); at-- > 1;) carry(at, at - 1);
  return excess;
}

// A late sender lengthens only the receiver's wait, and a late receiver only the sender's. A socket ends a
// send once it is in the kernel's buffer, so there the delay has to stand in for the sender's wait. The
// longest quarter of those delays is cut back, as a receiver's thread that lost its core looks the same.
std::vector<Transfer> transfers_of(const std::vector<Message>& messages) {
  const std::vector<double> delays = delays_above_least(messages);
  std::vector<Transfer> transfers;
  transfers.reserve(messages.size());
  std::vector<float> paces;
  for (const auto& [sent, received] : messages) {
    const float wire =
        std::min(std::max(sent.wait, static_cast<float>(delays[transfers.size()])), received.wait);
    transfers.push_back({sent.bytes, wire});
    if (sent.bytes > 0) paces.push_back(wire / static_cast<float>(sent.bytes));
  }
  if (paces.empty()) return transfers;
  const float limit = percentile(paces, 75);
  for (std::size_t at = 0; at < transfers.size(); ++at) {
    auto& [bytes, wire] = transfers[at];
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
  for (const SampledStep& step : steps)
    for (passed += step.weight;
         picked.size() < count && (static_cast<double>(picked.size()) + 0.5) * part <= passed;)
      picked.push_back(step);
  return picked;
}

// No message has both ends sampled, so short waits are paired with short ones, and long with long.
void add_sampled_link(Link link, const SampledSteps& sent, const SampledSteps& received,
                      std::vector<Link>& links) {
  if (sent.empty() || received.empty()) return;
  link.weight = std::ranges::max(sent, {}, &SampledStep::weight).weight;
  std::map<int, std::array<SampledSteps, 2>> by_size;
  for (const bool sends : {false, true})
    for (const SampledStep& step : sends ? sent : received)
      by_size[std::bit_width(step.bytes)][sends].push_back(step);
  for (const auto& [size, ends] : by_size) {
    if (ends[0].empty() || ends[1].empty()) continue;
    const auto count = std::min(static_cast<std::size_t>(weight_of(ends[1]) / link.weight), ends[1].size());
    const SampledSteps receives = evenly_weighted(ends[0], count), sends = evenly_weighted(ends[1], count);
    for (std::size_t at = 0; at < std::min(sends.size(), receives.size()); ++at)
      link.transfers.push_back({sends[at].bytes, std::min(sends[at].wait, receives[at].wait)});
  }
  if (!link.transfers.empty()) links.push_back(std::move(link));
}

void add_sampled_links(const Comm& comm, std::vector<Link>& links) {
  for (const Seat* sender : comm.seats) {
    for (const auto& [connection, sent] : sender->sampled) {
      const Seat* receiver = connection.sends ? comm.seat(connection.peer) : nullptr;
      if (!receiver) continue;
      const auto received =
          receiver->sampled.find({sender->rank, connection.channel, false, connection.is_p2p});
      if (received == receiver->sampled.end()) continue;
      Link link{sender, receiver, connection.channel, connection.is_p2p};
      if (sent.busy > 0) link.overlap = sent.waited / sent.busy;
      add_sampled_link(std::move(link), sent.steps, received->second.steps, links);
    }
  }
}

}  // namespace

void add_links(const Comm& comm, std::vector<Link>& links) {
  add_sampled_links(comm, links);
  // By sender, receiver, channel and kind: what was received, and what was sent.
  std::map<std::tuple<int, int, int, bool>, std::array<std::vector<Step>, 2>> ends;
  for (Seat* seat : comm.seats) {
    for (auto& [connection, steps] : std::exchange(seat->connections, {})) {
      const auto [peer, channel, sends, is_p2p] = connection;
      std::vector<Step>& all =
          ends[{sends ? seat->rank : peer, sends ? peer : seat->rank, channel, is_p2p}][sends];
      if (all.empty())
        all = std::move(steps);
      else
        all.insert(all.end(), steps.begin(), steps.end());
    }
  }
  for (; !ends.empty(); ends.erase(ends.begin())) {
    auto& [key, steps] = *ends.begin();
    const auto [sender, receiver, channel, is_p2p] = key;
    const std::vector<Message> messages = pair_up(steps[1], steps[0]);
    if (messages.empty()) continue;
    links.push_back({comm.seat(sender), comm.seat(receiver), channel, is_p2p, transfers_of(messages),
                     std::ranges::min(messages, {}, &Message::delay).delay()});
  }
}

}  // namespace ringside::cli
