#include "cli/probes/ports.h"

#include <algorithm>
#include <filesystem>

#include "cli/probes/processes.h"
#include "common/base/kernel_file.h"

namespace ringside::cli {

bool SysfsPort::is_up() const {
  constexpr std::uint64_t kActive = 4;
  return !is_rdma || leading_number(kernel_text(folder + "state")).value_or(kActive) >= kActive;
}

std::vector<SysfsPort> find_ports(const std::string& sysfs) {
  namespace fs = std::filesystem;
  std::vector<SysfsPort> ports;
  for (const std::string& device : names_in(sysfs + "/class/infiniband")) {
    const fs::path folder = fs::path(sysfs) / "class/infiniband" / device;
    for (const std::string& number : names_in(folder / "ports"))
      ports.push_back({fs::path(device) / number, folder / "ports" / number / "", folder / "device/", true});
  }
  for (const std::string& name : names_in(sysfs + "/class/net")) {
    const fs::path folder = fs::path(sysfs) / "class/net" / name;
    if (std::error_code ignored; fs::exists(folder / "device", ignored))  // or else it is virtual
      ports.push_back({name, folder / "", folder / "device/", false});
  }
  return ports;
}

std::string port_nearest_to(const std::string& pci_address, const std::string& sysfs) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path place = fs::canonical(fs::path(sysfs) / "bus/pci/devices" / pci_address, ignored);
  std::string nearest;
  std::ptrdiff_t most_shared = -1;
  for (const SysfsPort& port : find_ports(sysfs)) {
    if (!port.is_rdma || !port.is_up()) continue;
    const fs::path own = fs::canonical(port.device, ignored);
    const std::ptrdiff_t shared =
        std::distance(place.begin(), std::mismatch(place.begin(), place.end(), own.begin(), own.end()).first);
    if (shared >= most_shared) nearest = shared > most_shared ? port.name : "";
    most_shared = std::max(most_shared, shared);
  }
  return nearest;
}

}  // namespace ringside::cli
