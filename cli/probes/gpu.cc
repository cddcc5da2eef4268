// Clocks, throttling, errors and other processes of each job's GPUs, through NVML. The declarations here
// follow NVIDIA's documentation, and the tests' stand-in is built on its header.
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

#include "cli/probes/ports.h"
#include "cli/probes/probe.h"
#include "cli/probes/processes.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

using GpuHandle = struct OpaqueGpu*;
using GpuEvents = struct OpaqueGpuEvents*;

struct GpuProcess {
  unsigned pid;
  unsigned long long memory;
  unsigned instance, compute_instance;
};

struct GpuPci {
  std::array<char, 16> legacy_address;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> address;
};

struct GpuEvent {
  GpuHandle gpu;
  unsigned long long type, data;
  unsigned instance, compute_instance;
};

struct GpuField {
  unsigned id, scope;
  long long time = 0, latency = 0;
  int type = 0, result = 0;
  unsigned long long value = 0;
};

constexpr int kNvmlSuccess = 0, kGpuIsLost = 15, kSmClock = 1, kUnsignedIntValue = 1;
constexpr unsigned long long kXidEvent = 0x8, kGpuIsIdle = 0x1;
constexpr unsigned kMostNvLinks = 18;

constexpr std::array<std::pair<unsigned long long, std::string_view>, 6> kThrottleReasons{
    {{0x2, "a set clock"},
     {0x4, "its power cap"},
     {0x8, "a hardware slowdown"},
     {0x20, "heat"},
     {0x40, "severe heat"},
     {0x80, "the power brake"}}};

struct GpuCounter {
  unsigned field, scopes;
  Measure measure;
  std::string_view name;
};
// Each generation has its own fields for NVLink, and refuses the others. From Hopper on, each is of one link.
constexpr std::array<GpuCounter, 11> kGpuCounters{
    {{3, 1, Measure::kGpuErrors, "corrected ECC errors"},
     {4, 1, Measure::kGpuFaults, "uncorrected ECC errors"},
     {38, 1, Measure::kGpuErrors, "NVLink flow control CRC errors"},
     {45, 1, Measure::kGpuErrors, "NVLink data CRC errors"},
     {52, 1, Measure::kGpuErrors, "NVLink replays"},
     {59, 1, Measure::kGpuFaults, "NVLink recoveries"},
     {161, kMostNvLinks, Measure::kGpuErrors, "NVLink link replays"},
     {162, kMostNvLinks, Measure::kGpuFaults, "NVLink link recoveries"},
     {163, kMostNvLinks, Measure::kGpuErrors, "NVLink link CRC errors"},
     {208, kMostNvLinks, Measure::kGpuErrors, "NVLink receive errors"},
     {215, kMostNvLinks, Measure::kGpuFaults, "NVLink recovery events"}}};

// While it is open, the driver cannot be unloaded, nor a GPU reset.
class Nvml {
 public:
  Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    if (!library_) throw Absent("there is no libnvidia-ml.so.1");
    if (const int result = call("nvmlInit_v2"); result != kNvmlSuccess)
      throw Absent(fmt::format("NVML does not start (error {})", result));
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() { call("nvmlShutdown"); }

  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    constexpr int kFunctionNotFound = 13;
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function ? function(arguments...) : kFunctionNotFound;
  }

 private:
  void* library_;
};

class Gpus final : public Probe {
 public:
  explicit Gpus(const std::string& sysfs) {
    unsigned count = 0;
    nvml_.call("nvmlDeviceGetCount_v2", &count);
    nvml_.call("nvmlEventSetCreate", &events_);
    for (unsigned index = 0; index < count; ++index) {
      GpuHandle handle = nullptr;
      if (nvml_.call("nvmlDeviceGetHandleByIndex_v2", index, &handle) != kNvmlSuccess) continue;
      gpus_.push_back(describe(handle, index, sysfs));
      if (events_) nvml_.call("nvmlDeviceRegisterEvents", handle, kXidEvent, events_);
    }
    if (gpus_.empty()) throw Absent("NVML shows no GPU");
  }
  Gpus(const Gpus&) = delete;
  Gpus& operator=(const Gpus&) = delete;
  ~Gpus() override {
    if (events_) nvml_.call("nvmlEventSetFree", events_);
  }

  void read(Round& round) override {
    constexpr std::size_t kMostEvents = 64;
    std::vector<GpuEvent> events;
    for (GpuEvent event{}; events_ && events.size() < kMostEvents &&
                           nvml_.call("nvmlEventSetWait_v2", events_, &event, 0U) == kNvmlSuccess;)
      events.push_back(event);
    std::vector<std::vector<Reading>> readings;
    for (Gpu& gpu : gpus_) {
      std::vector<Reading>& own = readings.emplace_back(read_counters(gpu));
      read_state(gpu, round, own);
      for (const GpuEvent& event : events)
        if (event.gpu == gpu.handle)
          own.push_back({.measure = Measure::kGpuFaults,
                         .name = fmt::format("the count of Xid {}", event.data),
                         .amount = 1});
    }
    const std::map<pid_t, std::vector<const Gpu*>> before = std::exchange(gpus_of_, {});
    for (const Subject& subject : round.subjects) {
      std::vector<const Gpu*> own = gpus_of_[subject.pid] = gpus_used_by(subject);
      const auto earlier = before.find(subject.pid);
      const bool has_changed = earlier == before.end() || earlier->second != own;
      // An Xid can have ended its process since.
      if (own.empty() && earlier != before.end()) own = earlier->second;
      for (const Gpu* gpu : own) {
        for (const Reading& reading : readings[gpu - gpus_.data()])
          round.add(subject, reading.measure, reading.name, reading.amount);
        add_other_processes(*gpu, subject, round);
        is_tied_ = true;
      }
      if (!own.empty() && (has_changed || round.wants_levels)) add_levels(own, subject, round);
    }
  }

  std::string limit() const override {
    if (!is_tied_)
      return "NVML shows no job's process on a GPU, as when the agent is not in the host's PID namespace";
    return has_clocks_ ? "" : "NVML gives no clocks";
  }

 private:
  struct Gpu {
    GpuHandle handle;
    unsigned index;
    std::string address_and_uuid{}, nearest_port{};
    // With the memory of each. These are the last that were known, as a GPU that is lost has none.
    std::map<pid_t, unsigned long long> processes{};
    std::map<std::pair<unsigned, unsigned>, std::uint64_t> counts{};
    bool is_lost = false;
  };

  Gpu describe(GpuHandle handle, unsigned index, const std::string& sysfs) const {
    std::array<char, 96> uuid{};
    GpuPci pci{};
    if (nvml_.call("nvmlDeviceGetUUID", handle, uuid.data(), unsigned{uuid.size() - 1}) != kNvmlSuccess ||
        nvml_.call("nvmlDeviceGetPciInfo_v3", handle, &pci) != kNvmlSuccess)
      return {handle, index};
    const std::string address = fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
    return {handle, index, address + " " + uuid.data(), port_nearest_to(address, sysfs)};
  }

  // A job's ranks often hold an idle context on its first GPU too, which has less of their memory, and more
  // processes.
  std::vector<const Gpu*> gpus_used_by(const Subject& subject) const {
    std::vector<const Gpu*> own;
    for (const Gpu& gpu : gpus_)
      if (gpu.processes.contains(subject.pid)) own.push_back(&gpu);
    std::ranges::stable_sort(own, std::greater(), [&subject](const Gpu* gpu) {
      return std::pair(gpu->processes.at(subject.pid), -std::ssize(gpu->processes));
    });
    own.resize(std::min(own.size(), subject.gpus));
    return own;
  }

  static void add_levels(const std::vector<const Gpu*>& own, const Subject& subject, Round& round) {
    round.add(subject, Measure::kProbed, std::string(text_of(ProbeKind::kGpu)), 0);
    const Gpu& gpu = *own.front();
    if (subject.gpus > 1 || gpu.address_and_uuid.empty()) return;
    round.add(subject, Measure::kOwnGpu, gpu.address_and_uuid, gpu.index);
    if (!gpu.nearest_port.empty()) round.add(subject, Measure::kNearestPort, gpu.nearest_port, 0);
  }

  std::vector<Reading> read_counters(Gpu& gpu) const {
    std::vector<GpuField> fields;
    for (const GpuCounter& counter : kGpuCounters)
      for (unsigned scope = 0; scope < counter.scopes; ++scope) fields.push_back({counter.field, scope});
    if (nvml_.call("nvmlDeviceGetFieldValues", gpu.handle, static_cast<int>(fields.size()), fields.data()) !=
        kNvmlSuccess)
      return {};
    std::vector<Reading> readings;
    for (const GpuCounter& counter : kGpuCounters) {
      std::uint64_t added = 0;
      for (const GpuField& field : fields)
        if (field.id == counter.field && field.result == kNvmlSuccess)
          added += growth_of(
              std::pair(field.id, field.scope),
              field.type == kUnsignedIntValue ? static_cast<unsigned>(field.value) : field.value, gpu.counts);
      if (added > 0)
        readings.push_back({.measure = counter.measure, .name = std::string(counter.name), .amount = added});
    }
    return readings;
  }

  void read_state(Gpu& gpu, const Round& round, std::vector<Reading>& readings) {
    std::array<GpuProcess, 128> processes{};
    unsigned count = processes.size();
    const int result =
        nvml_.call("nvmlDeviceGetComputeRunningProcesses_v3", gpu.handle, &count, processes.data());
    if (!std::exchange(gpu.is_lost, result == kGpuIsLost) && gpu.is_lost)
      readings.push_back(
          {.measure = Measure::kGpuFaults, .name = "the count of falls off the bus", .amount = 1});
    if (result != kNvmlSuccess) return;
    gpu.processes.clear();
    for (const GpuProcess& process :
         std::span(processes).first(std::min<std::size_t>(count, processes.size())))
      gpu.processes[static_cast<pid_t>(process.pid)] = process.memory;
    unsigned long long reasons = 0;
    unsigned clock = 0;
    // Drivers from 535 also have a newer name for it.
    nvml_.call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu.handle, &reasons);
    // A GPU that waits for its host slows down, and that is no cause.
    if (reasons & kGpuIsIdle) return;
    has_clocks_ = nvml_.call("nvmlDeviceGetClockInfo", gpu.handle, kSmClock, &clock) == kNvmlSuccess;
    if (has_clocks_) readings.push_back({.measure = Measure::kGpuClock, .amount = clock});
    for (const auto& [bit, name] : kThrottleReasons)
      if (reasons & bit)
        readings.push_back({.measure = Measure::kGpuThrottled,
                            .name = std::string(name),
                            .amount = static_cast<std::uint64_t>(round.end - round.start)});
  }

  static void add_other_processes(const Gpu& gpu, const Subject& subject, Round& round) {
    for (const auto& process : gpu.processes) {
      const pid_t pid = process.first;
      const auto is_of_same_user = [&](const Subject& other) {
        return other.pid == pid && other.id.user == subject.id.user;
      };
      if (std::ranges::any_of(round.subjects, is_of_same_user)) continue;
      const std::string name = read_proc_stat(proc_folder(pid)).value_or(ProcStat{"a process"}).name;
      round.add(subject, Measure::kGpuShared, process_label(name, pid), round.end - round.start,
                owner_of(pid).value_or(0));
    }
  }

  Nvml nvml_;
  GpuEvents events_ = nullptr;
  std::vector<Gpu> gpus_;
  std::map<pid_t, std::vector<const Gpu*>> gpus_of_;  // in the last round
  bool is_tied_ = false, has_clocks_ = true;
};

}  // namespace

std::unique_ptr<Probe> make_gpu_probe(const ProbeOptions& options) {
  return std::make_unique<Gpus>(options.sysfs);
}

}  // namespace ringside::cli
