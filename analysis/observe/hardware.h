// The machines, GPUs and ports that a job ran on, as the agents' probes saw them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ringside::analysis {

struct Job;
struct Process;

struct Gpu {
  std::string uuid;
  int index = 0;  // NVML's, on its machine
  std::string pci;
  auto operator<=>(const Gpu&) const = default;  // NOLINT(modernize-use-nullptr)
};

// None if it drives several.
std::optional<Gpu> gpu_of(const Process& process);
// The machine, if the process's host is a pod or a container; otherwise empty.
std::string node_of(const Process& process);
// The RDMA port that is next to its GPU; empty if that is not known.
std::string nearest_port_of(const Process& process);

// One that is up. An Ethernet port is known only once it has carried traffic.
struct Port {
  std::string name;
  double gbs = 0;                            // its rate
  double pcie_rate = 0, most_pcie_rate = 0;  // GT/s in all lanes; 0 if not known
  std::optional<double> bytes_sent{};

  bool is_rdma() const { return name.find('/') != std::string::npos; }
};

struct HostPorts {
  std::vector<Port> ports;
  bool lacks_gpu_direct = false;  // by its drivers

  // Those that sent about as much as the busiest. All, where that is not known.
  std::vector<const Port*> in_use() const;
};
// By host, for those whose ports are recorded.
std::map<std::string, HostPorts> ports_of(const Job& job);

}  // namespace ringside::analysis
