#include "analysis/graph/rated_links.h"

#include "analysis/observe/hardware.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

// No port moves a smaller message at its rate, and any message takes this long besides.
constexpr std::uint32_t kLeastLargeMessage = 16 << 10;
constexpr double kMessageLatency = 20 * kMicrosecond;
constexpr std::size_t kLeastLargeMessages = 8;

struct LinkSpeed {
  double gbs, bytes;
};

std::optional<LinkSpeed> speed_of(const Link& link) {
  std::vector<double> paces;
  double bytes = 0;
  for (const Transfer& transfer : link.transfers) {
    if (transfer.bytes < kLeastLargeMessage) continue;
    paces.push_back(std::max(transfer.wire - kMessageLatency, 1.0) / transfer.bytes);
    bytes += static_cast<double>(transfer.weight) * transfer.bytes;
  }
  if (paces.size() < kLeastLargeMessages || !link.are_ends_paired) return std::nullopt;
  return LinkSpeed{1 / percentile(paces, 50), bytes};
}

// NCCL is meant to use RDMA where a host has it. A slower port beside those is for management.
std::vector<double> rates_for_nccl(const HostPorts& host) {
  const bool has_rdma = std::ranges::any_of(host.ports, &Port::is_rdma);
  std::vector<double> rates;
  for (const Port& port : host.ports)
    if (port.is_rdma() == has_rdma) rates.push_back(port.gbs);
  std::erase_if(rates, [best = std::ranges::max(rates)](double rate) { return rate < best; });
  return rates;
}

}  // namespace

std::vector<SendingHost> sending_hosts(const Job& job) {
  std::map<std::string_view, SendingHost> hosts;
  std::map<const Rank*, std::map<std::pair<const Comm*, bool>, double>> speeds;
  for (const Link& link : job.links) {
    const std::optional<LinkSpeed> speed = speed_of(link);
    if (!speed) continue;
    speeds[link.carrier->owner][{link.sender->communicator, link.is_p2p}] += speed->gbs;
    SendingHost& host = hosts[link.carrier->host()];
    host.bytes += speed->bytes;
    host.links.emplace_back(&link, speed->bytes / speed->gbs);
  }
  for (const auto& [rank, by_comm] : speeds) {
    SendingHost& host = hosts[rank->host()];
    host.gbs += std::ranges::max_element(by_comm, {}, [](const auto& entry) { return entry.second; })->second;
    ++host.senders;
  }
  // A port that has fallen to a lower rate is rated as the job's others are.
  const std::map<std::string, HostPorts> ports = ports_of(job);
  double best_rate = 0;
  for (const auto& [name, own] : ports) best_rate = std::max(best_rate, rates_for_nccl(own).front());
  std::vector<SendingHost> all;
  for (auto& [name, host] : hosts) {
    host.host = name;
    if (const auto own = ports.find(host.host); own != ports.end())
      host.rated_gbs =
          best_rate * static_cast<double>(std::min(rates_for_nccl(own->second).size(), host.senders));
    all.push_back(std::move(host));
  }
  return all;
}

}  // namespace ringside::analysis
