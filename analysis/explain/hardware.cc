// Names the machine, the GPU and the port behind a finding.
#include "analysis/explain/explain.h"

namespace ringside::analysis {
namespace {

const Process* process_of(int rank, const Job& job) {
  const auto found = std::ranges::find(job.ranks, rank, &Rank::number);
  return found == job.ranks.end() ? nullptr : found->process;
}

// That of its reason; or the one port in use; or the one beside the GPU of the rank that sends.
std::string port_behind(const Finding& finding, const Job& job) {
  for (const Reason& reason : finding.because)
    if (const auto* difference = std::get_if<Difference>(&reason.details);
        difference && reason.kind == ProbeKind::kNic && reason.host == finding.rank.host &&
        difference->measure != Measure::kFullCounter)
      return difference->name.substr(0, difference->name.find(' '));
  const auto* link = finding.as<SlowLink>();
  if (!link && !finding.far_end()) return "";
  const std::map<std::string, HostPorts> ports = ports_of(job);
  if (!ports.contains(finding.rank.host)) return "";
  const std::vector<const Port*> used = ports.at(finding.rank.host).in_use();
  if (used.size() == 1) return used.front()->name;
  if (link && link->scope == SlowLink::Scope::kHost) return "";
  const Process* carrier =
      process_of(link && link->via && finding.far_end() ? link->via->number : finding.rank.number, job);
  const std::string nearest = carrier ? nearest_port_of(*carrier) : "";
  return std::ranges::count(used, nearest, &Port::name) > 0 ? nearest : "";
}

}  // namespace

void name_hardware(const Job& job, Finding& finding) {
  Hardware& hardware = finding.hardware;
  const auto node_named = [&job](const std::string& host) {
    for (const Process& process : job.processes)
      if (process.identity().host == host && !node_of(process).empty()) return node_of(process);
    return std::string();
  };
  if (finding.rank.host.empty()) return;
  hardware.node = node_named(finding.rank.host);
  if (const NamedRank* far_end = finding.far_end()) hardware.peer_node = node_named(far_end->host);
  hardware.nic = port_behind(finding, job);
  const Process* process = process_of(finding.rank.number, job);
  if (process && finding.suspects.size() == 1 && !finding.as<SlowLink>()) hardware.gpu = gpu_of(*process);
}

}  // namespace ringside::analysis
