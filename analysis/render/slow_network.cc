#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string gigabits_text(double gbs) { return number_text(8 * gbs) + " Gb/s"; }

}  // namespace

Wording wording_of(const Finding& finding, const SlowNetwork& network) {
  std::vector<std::string> hosts;
  hosts.reserve(network.slow_hosts.size());
  for (const SlowNetwork::Host& host : network.slow_hosts) hosts.push_back(host.name);
  Wording wording;
  wording.summary = fmt::format(
      "{} at {}, {}, which costs about {}",
      hosts.size() == network.hosts ? "every host sends"
                                    : fmt::format("{} of {} hosts send", hosts.size(), network.hosts),
      gigabits_text(network.gbs),
      network.rated_gbs ? "on ports that are rated for " + gigabits_text(*network.rated_gbs)
                        : "which is less than any GPU host's port carries",
      cost_text(finding));
  wording.evidence = {"That is while both ends are ready, so no rank was late."};
  if (hosts.size() < network.hosts)
    wording.evidence.push_back(
        fmt::format("The slow links leave {}, and either end may be at fault.", list_of_hosts(hosts)));
  if (!network.rated_gbs)
    wording.evidence.emplace_back("No agent has recorded the ports' rate, so the cost is against 10 Gb/s.");
  wording.check_next =
      "which network NCCL has chosen, with NCCL_DEBUG=INFO; the ports' rates; and what else fills the "
      "fabric.";
  wording.fields = {{"gbs", network.gbs},
                    {"rated_gbs", network.rated_gbs ? Json(*network.rated_gbs) : Json()},
                    {"slow_hosts", hosts},
                    {"episode_cost_share", finding.cost.episode_share}};
  return wording;
}

std::string transport_text(const Transport& transport) {
  const auto& [cause, hosts, ports, setting, own, most] = transport;
  std::string text = hosts.empty() ? "" : fmt::format("on {}, ", list_of_hosts(hosts));
  switch (cause) {
    case Transport::Cause::kSockets:
      text += "NCCL sends over sockets";
      if (!ports.empty()) text += fmt::format(", beside RDMA ports that are up and idle ({})", ports);
      break;
    case Transport::Cause::kNoGpuDirect:
      text += "GPUDirect RDMA is off";
      if (!hosts.empty()) text += ": there is neither nvidia-peermem nor the open driver";
      break;
    case Transport::Cause::kFewPorts:
      text += fmt::format("{:g} of {:g} RDMA ports carry all the traffic ({})", own, most, ports);
      break;
    case Transport::Cause::kSlowPort:
      text += fmt::format("{} runs at {}, and the job's best port at {}", ports, gigabits_text(own),
                          gigabits_text(most));
      break;
    case Transport::Cause::kSlowPcie:
      text += fmt::format("the PCIe link of {} runs at {:g} of its {:g} GT/s in all lanes", ports, own, most);
      break;
  }
  return setting.empty() ? text : fmt::format("{}; the job has {}", text, setting);
}

Json transport_json(const Transport& transport) {
  constexpr std::array<std::string_view, 5> kNames{"sockets", "no_gpudirect", "few_ports", "slow_port",
                                                   "slow_pcie"};
  return {{"name", kNames[static_cast<std::size_t>(transport.cause)]},
          {"hosts", transport.hosts},
          {"setting", text_or_null(transport.setting)}};
}

}  // namespace ringside::analysis
