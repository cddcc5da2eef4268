// Why all of a job's links are slow: how NCCL uses the hosts' ports, and what state those are in.
#include "analysis/explain/environments.h"
#include "analysis/explain/inquiry.h"
#include "analysis/explain/thresholds.h"
#include "analysis/text/phrases.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

using Cause = Transport::Cause;

// As NAME=VALUE, if the job has it at one of those values.
std::string setting_among(const CommonEnvironment& environment, const std::string& name,
                          std::initializer_list<std::string_view> values) {
  const auto found = environment.values.find(name);
  const std::string value = found == environment.values.end() ? "" : found->second.value_or("");
  const bool is_one = values.size() == 0 ? !value.empty() : std::ranges::count(values, lower_case(value)) > 0;
  return is_one ? name + "=" + value : "";
}

std::string names_of(const std::vector<const Port*>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port* port : ports) names.push_back(port->name);
  return joined(names, ", ");
}

std::vector<Transport> causes_on(const SlowNetwork::Host& host, const HostPorts& own, double best_gbs) {
  std::vector<const Port*> rdma, used = own.in_use();
  double rdma_bytes = 0;
  for (const Port& port : own.ports) {
    if (!port.is_rdma()) continue;
    rdma.push_back(&port);
    rdma_bytes += port.bytes_sent.value_or(HUGE_VAL);
  }
  if (!rdma.empty() && rdma_bytes < threshold::kIdlePortsPart * host.bytes)
    return {{.cause = Cause::kSockets, .ports = names_of(rdma)}};
  std::vector<Transport> causes;
  if (!rdma.empty()) std::erase_if(used, [](const Port* port) { return !port->is_rdma(); });
  if (!rdma.empty() && own.lacks_gpu_direct) causes.push_back({.cause = Cause::kNoGpuDirect});
  if (const std::size_t most = std::min(rdma.size(), host.senders); !used.empty() && 2 * used.size() <= most)
    causes.push_back({.cause = Cause::kFewPorts,
                      .ports = names_of(used),
                      .own = static_cast<double>(used.size()),
                      .most = static_cast<double>(rdma.size())});
  for (const Port* port : used) {
    if (port->gbs <= threshold::kLowLevelPart * best_gbs)
      causes.push_back({.cause = Cause::kSlowPort, .ports = port->name, .own = port->gbs, .most = best_gbs});
    if (port->pcie_rate > 0 && port->pcie_rate <= threshold::kLowLevelPart * port->most_pcie_rate)
      causes.push_back({.cause = Cause::kSlowPcie,
                        .ports = port->name,
                        .own = port->pcie_rate,
                        .most = port->most_pcie_rate});
  }
  return causes;
}

// A setting shows its cause with no agent too.
void add_settings(const Job& job, std::map<Cause, Transport>& causes) {
  const CommonEnvironment environment(job.first_rank_of_each_process());
  for (const auto& [cause, setting] :
       {std::pair(Cause::kSockets, setting_among(environment, "NCCL_NET", {"socket"})),
        std::pair(Cause::kSockets, setting_among(environment, "NCCL_IB_DISABLE", {"1"})),
        std::pair(Cause::kNoGpuDirect, setting_among(environment, "NCCL_NET_GDR_LEVEL", {"0", "loc"}))})
    if (!setting.empty()) causes.try_emplace(cause, Transport{cause}).first->second.setting = setting;
  if (causes.contains(Cause::kFewPorts))
    causes.at(Cause::kFewPorts).setting = setting_among(environment, "NCCL_IB_HCA", {});
}

}  // namespace

void compare_transports(const Inquiry& inquiry, Evidence& evidence) {
  const auto* network = inquiry.finding.as<SlowNetwork>();
  if (!network) return;
  const std::map<std::string, HostPorts> ports = ports_of(inquiry.job);
  double best_gbs = 0;
  for (const auto& [host, own] : ports)
    for (const Port& port : own.ports) best_gbs = std::max(best_gbs, port.gbs);
  std::map<Cause, Transport> causes;
  for (const SlowNetwork::Host& host : network->slow_hosts) {
    if (!ports.contains(host.name)) continue;
    for (const Transport& cause : causes_on(host, ports.at(host.name), best_gbs)) {
      std::vector<std::string>& hosts = causes.try_emplace(cause.cause, cause).first->second.hosts;
      if (hosts.empty() || hosts.back() != host.name) hosts.push_back(host.name);
    }
  }
  add_settings(inquiry.job, causes);
  evidence.note(ProbeKind::kTransport, !ports.empty());
  for (auto& [cause, transport] : causes) {
    const double strength =
        static_cast<double>(transport.hosts.size()) / static_cast<double>(network->slow_hosts.size());
    evidence.reasons.push_back(
        {ProbeKind::kTransport, -1, "", Against::kRating, std::nullopt, strength, std::move(transport)});
  }
}

}  // namespace ringside::analysis
