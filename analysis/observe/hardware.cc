#include "analysis/observe/hardware.h"

#include "analysis/job/job.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

// Of the busiest port's traffic. Storage and management take less.
constexpr double kLeastPartInUse = 0.1;

const Reading* latest_reading(const Process& process, Measure measure) {
  const std::span<const Reading> readings = process.readings_of(measure);
  return readings.empty() ? nullptr : &*std::ranges::max_element(readings, {}, &Reading::end);
}

std::string latest_name(const Process& process, Measure measure) {
  const Reading* reading = latest_reading(process, measure);
  return reading ? reading->name : "";
}

}  // namespace

std::optional<Gpu> gpu_of(const Process& process) {
  const Reading* reading = latest_reading(process, Measure::kOwnGpu);
  if (!reading) return std::nullopt;
  std::string_view rest = reading->name;
  const std::string_view pci = take_until(" ", rest);
  return Gpu{std::string(rest), static_cast<int>(reading->amount), std::string(pci)};
}

std::string node_of(const Process& process) { return latest_name(process, Measure::kNode); }

std::string nearest_port_of(const Process& process) { return latest_name(process, Measure::kNearestPort); }

std::vector<const Port*> HostPorts::in_use() const {
  double most = 0;
  for (const Port& port : ports) most = std::max(most, port.bytes_sent.value_or(0));
  std::vector<const Port*> used;
  for (const Port& port : ports)
    if (!port.bytes_sent || *port.bytes_sent > kLeastPartInUse * most) used.push_back(&port);
  return used;
}

std::map<std::string, HostPorts> ports_of(const Job& job) {
  constexpr double kMegabitsInGigabyte = 8000, kThousandths = 1000;
  std::map<std::string, std::map<std::string, Port>> by_name;
  std::map<std::string, HostPorts> hosts;
  for (const Process& process : job.processes) {
    const std::string& host = process.identity().host;
    const auto for_each = [&](Measure measure, const auto& take) {
      for (const Reading& reading : process.readings_of(measure))
        take(by_name[host].try_emplace(reading.name, Port{reading.name}).first->second,
             static_cast<double>(reading.amount));
    };
    for_each(Measure::kNicRate, [](Port& port, double rate) { port.gbs = rate / kMegabitsInGigabyte; });
    for_each(Measure::kPcieRate, [](Port& port, double rate) { port.pcie_rate = rate / kThousandths; });
    for_each(Measure::kPcieMostRate,
             [](Port& port, double rate) { port.most_pcie_rate = rate / kThousandths; });
    for_each(Measure::kNicBytes,
             [](Port& port, double bytes) { port.bytes_sent = port.bytes_sent.value_or(0) + bytes; });
    if (!process.readings_of(Measure::kNoGpuDirect).empty()) hosts[host].lacks_gpu_direct = true;
  }
  for (auto& [host, ports] : by_name)
    for (auto& [name, port] : ports)
      if (port.gbs > 0) hosts[host].ports.push_back(std::move(port));
  std::erase_if(hosts, [](const auto& entry) { return entry.second.ports.empty(); });
  return hosts;
}

}  // namespace ringside::analysis
