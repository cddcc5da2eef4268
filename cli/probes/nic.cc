// The counters and rates of RDMA and Ethernet ports, from sysfs.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "cli/probes/ports.h"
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

// InfiniBand's own counters stop at their maximum, which is that of 4, 8, 16 or 32 bits.
bool is_full(std::string_view file, std::uint64_t count) {
  const std::string_view name = file.substr(file.rfind('/') + 1);
  const int bits = name == "local_link_integrity_errors" || name == "excessive_buffer_overrun_errors" ? 4
                   : name.starts_with("link_") || name.ends_with("constraint_errors")                 ? 8
                   : name == "port_xmit_wait" || name == "port_xmit_data"                             ? 32
                                                                                                      : 16;
  return file.starts_with("counters/") && count == (std::uint64_t{1} << bits) - 1;
}

// NCCL can use GPUDirect through that module, or through the open driver's DMA-BUF. EFA has its own way.
bool lacks_gpu_direct(const std::string& sysfs) {
  const auto has = [&sysfs](const char* path) { return !names_in(sysfs + path).empty(); };
  return kernel_text(sysfs + "/module/nvidia/taint").find('P') != std::string::npos &&
         !has("/module/nvidia_peermem") && !has("/module/nv_peer_mem") && !has("/module/efa");
}

struct CountedPort : SysfsPort {
  std::vector<std::pair<std::string, Measure>> counters{};  // under its folder
};

void find_counters(CountedPort& port, std::initializer_list<std::string> folders) {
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

std::vector<CountedPort> counted_ports(const std::string& sysfs) {
  std::vector<CountedPort> ports;
  for (const SysfsPort& found : find_ports(sysfs)) {
    CountedPort& port = ports.emplace_back(CountedPort{found});
    // EFA has its counters for the whole device too.
    port.is_rdma ? find_counters(port, {"counters/", "hw_counters/", "../../hw_counters/"})
                 : find_counters(port, {"", "statistics/"});
  }
  return ports;
}

// In thousandths, of such as "16.0 GT/s PCIe" or "200 Gb/sec (4X HDR)".
std::uint64_t rate_in(const std::string& path) {
  return std::llround(1000 * std::clamp(std::strtod(kernel_text(path).c_str(), nullptr), 0.0, 1e9));
}

// `which` is "current" or "max".
std::uint64_t pcie_rate_of(const SysfsPort& port, const std::string& which) {
  return rate_in(port.device + which + "_link_speed") *
         leading_number(kernel_text(port.device + which + "_link_width")).value_or(0);
}

class Nics final : public Probe {
 public:
  explicit Nics(const std::string& sysfs)
      : ports_(counted_ports(sysfs)), lacks_gpu_direct_(lacks_gpu_direct(sysfs)) {
    if (ports_.empty()) throw Absent("there is no NIC in " + sysfs);
  }

  void read(Round& round) override {
    for (const CountedPort& port : ports_) {
      const std::optional<std::uint64_t> sent = bytes_sent_by(port);
      const bool is_used = port.is_rdma || has_traffic(port, sent.value_or(0), round.end);
      read_counters(port, is_used, round);
      if (!is_used || !port.is_up()) continue;
      const bool is_news = sent && levels_.try_emplace({Measure::kNicBytes, port.name}).second;
      if (sent && (*sent > 0 || is_news || round.wants_levels))
        add(Measure::kNicBytes, port.name, *sent, round);
      add_level(Measure::kNicRate, port.name,
                port.is_rdma ? rate_in(port.folder + "rate") : rate_in(port.folder + "speed") / 1000, round);
      // It changes only when the link is trained again.
      if (!round.wants_levels && levels_.contains({Measure::kPcieRate, port.name})) continue;
      const std::uint64_t rate = pcie_rate_of(port, "current"), most = pcie_rate_of(port, "max");
      add_level(Measure::kPcieRate, port.name, rate, round);
      add_level(Measure::kPcieMostRate, port.name, most > rate ? most : 0, round);
    }
    add_level(Measure::kNoGpuDirect, "", lacks_gpu_direct_, round);
    if (round.wants_levels) add(Measure::kProbed, std::string(text_of(ProbeKind::kNic)), 0, round);
  }

 private:
  static void add(Measure measure, const std::string& name, std::uint64_t amount, Round& round) {
    for (const Subject& subject : round.subjects)
      if (subject.speaks_for_host) round.add(subject, measure, name, amount);
  }

  void add_level(Measure measure, const std::string& name, std::uint64_t level, Round& round) {
    const bool has_changed = std::exchange(levels_[{measure, name}], level) != level;
    if (level > 0 && (has_changed || round.wants_levels)) add(measure, name, level, round);
  }

  // None if it cannot be read.
  std::optional<std::uint64_t> growth(const SysfsPort& port, const std::string& file) {
    const std::optional<std::uint64_t> count = leading_number(kernel_text(port.folder + file));
    return count ? std::optional(growth_of(port.folder + file, *count, counts_)) : std::nullopt;
  }

  bool has_stopped(const SysfsPort& port, const std::string& file) {
    return is_full(file, counts_.at(port.folder + file));
  }

  void read_counters(const CountedPort& port, bool is_used, Round& round) {
    for (const auto& [file, measure] : port.counters) {
      const std::optional<std::uint64_t> added = growth(port, file);
      if (!added || !is_used) continue;
      const auto name = [&port, &path = file] { return port.name + " " + path.substr(path.rfind('/') + 1); };
      if (*added > 0) add(measure, name(), *added, round);
      if (has_stopped(port, file)) add_level(Measure::kFullCounter, name(), 1, round);
    }
  }

  // None if it is not known, as at the first reading.
  std::optional<std::uint64_t> bytes_sent_by(const SysfsPort& port) {
    constexpr std::array<std::pair<const char*, std::uint64_t>, 3> kFilesAndUnits{
        {{"statistics/tx_bytes", 1}, {"hw_counters/tx_bytes", 1}, {"counters/port_xmit_data", 4}}};
    for (const auto& [file, unit] : kFilesAndUnits) {
      const bool is_first = !counts_.contains(port.folder + file);
      const std::optional<std::uint64_t> added = growth(port, file);
      if (!added) continue;
      if (is_first || has_stopped(port, file)) break;
      return unit * *added;
    }
    return std::nullopt;
  }

  bool has_traffic(const SysfsPort& port, std::uint64_t sent, Nanos now) {
    Nanos& used_at = used_at_[port.name];
    if (sent + growth(port, "statistics/rx_bytes").value_or(0) >= kLeastBytesInRound) used_at = now;
    return now - used_at < kInUseFor;
  }

  const std::vector<CountedPort> ports_;
  const bool lacks_gpu_direct_;
  std::map<std::string, std::uint64_t> counts_;  // by path
  std::map<std::pair<Measure, std::string>, std::uint64_t> levels_;
  std::map<std::string, Nanos> used_at_;
};

}  // namespace

std::unique_ptr<Probe> make_nic_probe(const ProbeOptions& options) {
  return std::make_unique<Nics>(options.sysfs);
}

}  // namespace ringside::cli
