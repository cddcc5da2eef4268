// The counters and rates of RDMA and Ethernet ports, from sysfs.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "cli/probes/probe.h"
#include "cli/probes/processes.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// Drivers name their counters as they like, so these are parts of names.
constexpr std::array<std::string_view, 4> kOfFaults{"link_down", "carrier_down", "link_error_recovery",
                                                    "unresponsive"};
constexpr std::array<std::string_view, 13> kOfErrors{"err", "discard",   "drop",    "retrans", "timeout",
                                                     "nak", "out_of_",   "cnp",     "ecn",     "pause",
                                                     "pfc", "xmit_wait", "impaired"};
// An Ethernet port that has moved less is not the job's.
constexpr std::uint64_t kLeastBytesInRound = 1 << 20;
constexpr Nanos kInUseFor = 600 * kSecond;

struct Port {
  std::string name, folder, device;
  bool is_rdma;
  std::vector<std::pair<std::string, Measure>> counters{};  // under its folder
};

void find_counters(Port& port, std::initializer_list<std::string> folders) {
  for (const std::string& folder : folders) {
    for (const std::string& name : names_in(port.folder + folder)) {
      const auto has = [lower = lower_case(name)](std::string_view part) {
        return lower.find(part) != std::string::npos;
      };
      if (std::ranges::any_of(kOfFaults, has)) {
        port.counters.emplace_back(folder + name, Measure::kNicFaults);
      } else if (std::ranges::any_of(kOfErrors, has) && !folder.empty()) {
        port.counters.emplace_back(folder + name, Measure::kNicErrors);
      }
    }
  }
}

std::vector<Port> find_ports(const std::string& sysfs) {
  namespace fs = std::filesystem;
  std::vector<Port> ports;
  for (const std::string& device : names_in(sysfs + "/class/infiniband")) {
    const fs::path folder = fs::path(sysfs) / "class/infiniband" / device;
    for (const std::string& number : names_in(folder / "ports")) {
      Port port{fs::path(device) / number, folder / "ports" / number / "", folder / "device/", true};
      // EFA has its counters for the whole device too.
      find_counters(port, {"counters/", "hw_counters/", "../../hw_counters/"});
      ports.push_back(std::move(port));
    }
  }
  for (const std::string& name : names_in(sysfs + "/class/net")) {
    const fs::path folder = fs::path(sysfs) / "class/net" / name;
    if (std::error_code ignored; !fs::exists(folder / "device", ignored)) continue;  // it is virtual
    Port port{name, folder / "", folder / "device/", false};
    find_counters(port, {"", "statistics/"});
    ports.push_back(std::move(port));
  }
  return ports;
}

// In thousandths, of such as "16.0 GT/s PCIe" or "200 Gb/sec (4X HDR)".
std::uint64_t rate_in(const std::string& path) {
  return std::llround(1000 * std::clamp(std::strtod(kernel_text(path).c_str(), nullptr), 0.0, 1e9));
}

class Nics final : public Probe {
 public:
  explicit Nics(const std::string& sysfs) : ports_(find_ports(sysfs)) {
    if (ports_.empty()) throw Absent("there is no NIC in " + sysfs);
  }

  void read(Round& round) override {
    const auto add = [&round](Measure measure, const std::string& name, std::uint64_t amount) {
      for (const Subject& subject : round.subjects)
        if (subject.speaks_for_host) round.add(subject, measure, name, amount);
    };
    const auto add_level = [&](Measure measure, const std::string& name, std::uint64_t level) {
      const bool has_changed = std::exchange(levels_[{measure, name}], level) != level;
      if (level > 0 && (has_changed || round.wants_levels)) add(measure, name, level);
    };
    for (const Port& port : ports_) {
      const bool is_used = port.is_rdma || has_traffic(port, round.end);
      for (const auto& [file, measure] : port.counters) {
        const std::uint64_t added = growth(port.folder + file);
        if (added > 0 && is_used) add(measure, port.name + " " + file.substr(file.rfind('/') + 1), added);
      }
      if (!is_used) continue;
      add_level(Measure::kNicRate, port.name,
                port.is_rdma ? rate_in(port.folder + "rate") : rate_in(port.folder + "speed") / 1000);
      // It changes only when the link is trained again.
      if (round.wants_levels || !levels_.contains({Measure::kPcieRate, port.name}))
        add_level(Measure::kPcieRate, port.name,
                  rate_in(port.device + "current_link_speed") *
                      leading_number(kernel_text(port.device + "current_link_width")).value_or(0));
    }
    if (round.wants_levels) add(Measure::kProbed, std::string(text_of(ProbeKind::kNic)), 0);
  }

 private:
  std::uint64_t growth(const std::string& path) {
    const std::optional<std::uint64_t> count = leading_number(kernel_text(path));
    return count ? growth_of(path, *count, counts_) : 0;
  }

  bool has_traffic(const Port& port, Nanos now) {
    Nanos& used_at = used_at_[port.name];
    if (growth(port.folder + "statistics/tx_bytes") + growth(port.folder + "statistics/rx_bytes") >=
        kLeastBytesInRound)
      used_at = now;
    return now - used_at < kInUseFor;
  }

  const std::vector<Port> ports_;
  std::map<std::string, std::uint64_t> counts_;  // by path
  std::map<std::pair<Measure, std::string>, std::uint64_t> levels_;
  std::map<std::string, Nanos> used_at_;
};

}  // namespace

std::unique_ptr<Probe> make_nic_probe(const ProbeOptions& options) {
  return std::make_unique<Nics>(options.sysfs);
}

}  // namespace ringside::cli
