// A host's RDMA and Ethernet ports, in sysfs.
#pragma once

#include <string>
#include <vector>

namespace ringside::cli {

struct SysfsPort {
  std::string name, folder, device;  // the folders end in a slash
  bool is_rdma;

  // An RDMA port that is down still shows a rate.
  bool is_up() const;
};

std::vector<SysfsPort> find_ports(const std::string& sysfs);
// The RDMA port that is up and nearer to that device than any other, on the PCI tree. Empty if there is none.
std::string port_nearest_to(const std::string& pci_address, const std::string& sysfs);

}  // namespace ringside::cli
