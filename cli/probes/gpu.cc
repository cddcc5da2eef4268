// Clocks, throttling, errors and other processes of each job's GPUs, through NVML. The declarations here
// follow NVIDIA's documentation, and the tests' stand-in is built on its header.
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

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
constexpr unsigned kAllLinks = ~0U;

constexpr std::array<std::pair<unsigned long long, std::string_view>, 6> kThrottleReasons{
    {{0x2, "a set clock"},
     {0x4, "its power cap"},
     {0x8, "a hardware slowdown"},
     {0x20, "heat"},
     {0x40, "severe heat"},
     {0x80, "the power brake"}}};

struct GpuCounter {
  unsigned field, scope;
  Measure measure;
  std::string_view name;
};
// Each generation has its own fields for NVLink, and refuses the others.
constexpr std::array<GpuCounter, 11> kGpuCounters{
    {{3, 0, Measure::kGpuErrors, "corrected ECC errors"},
     {4, 0, Measure::kGpuFaults, "uncorrected ECC errors"},
     {38, 0, Measure::kGpuErrors, "NVLink flow control CRC errors"},
     {45, 0, Measure::kGpuErrors, "NVLink data CRC errors"},
     {52, 0, Measure::kGpuErrors, "NVLink replays"},
     {59, 0, Measure::kGpuFaults, "NVLink recoveries"},
     {161, kAllLinks, Measure::kGpuErrors, "NVLink link replays"},
     {162, kAllLinks, Measure::kGpuFaults, "NVLink link recoveries"},
     {163, kAllLinks, Measure::kGpuErrors, "NVLink link CRC errors"},
     {208, kAllLinks, Measure::kGpuErrors, "NVLink receive errors"},
     {215, kAllLinks, Measure::kGpuFaults, "NVLink recovery events"}}};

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
  Gpus() {
    unsigned count = 0;
    nvml_.call("nvmlDeviceGetCount_v2", &count);
    nvml_.call("nvmlEventSetCreate", &events_);
    for (unsigned index = 0; index < count; ++index) {
      GpuHandle handle = nullptr;
      if (nvml_.call("nvmlDeviceGetHandleByIndex_v2", index, &handle) != kNvmlSuccess) continue;
      gpus_.push_back({handle});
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
    for (Gpu& gpu : gpus_) {
      // An Xid can have ended its process since.
      const std::vector<pid_t> pids_before = gpu.pids;
      std::vector<Reading> readings = read_counters(gpu);
      read_state(gpu, round, readings);
      for (const GpuEvent& event : events)
        if (event.gpu == gpu.handle)
          readings.push_back({.measure = Measure::kGpuFaults,
                              .name = fmt::format("the count of Xid {}", event.data),
                              .amount = 1});
      for (const Subject& subject : round.subjects) {
        if (std::ranges::count(gpu.pids, subject.pid) + std::ranges::count(pids_before, subject.pid) == 0)
          continue;
        for (const Reading& reading : readings)
          round.add(subject, reading.measure, reading.name, reading.amount);
        add_other_processes(gpu, subject, round);
        is_tied_ = true;
      }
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
    std::vector<pid_t> pids{};  // the last that were known, as a GPU that is lost has none
    std::map<unsigned, std::uint64_t> counts{};
    bool is_lost = false;
  };

  std::vector<Reading> read_counters(Gpu& gpu) const {
    std::array<GpuField, kGpuCounters.size()> fields{};
    std::ranges::transform(kGpuCounters, fields.begin(), [](const GpuCounter& counter) {
      return GpuField{counter.field, counter.scope};
    });
    if (nvml_.call("nvmlDeviceGetFieldValues", gpu.handle, static_cast<int>(fields.size()), fields.data()) !=
        kNvmlSuccess)
      return {};
    std::vector<Reading> readings;
    for (std::size_t index = 0; index < fields.size(); ++index) {
      const GpuField& field = fields[index];
      if (field.result != kNvmlSuccess) continue;
      const std::uint64_t count =
          field.type == kUnsignedIntValue ? static_cast<unsigned>(field.value) : field.value;
      if (const std::uint64_t added = growth_of(field.id, count, gpu.counts))
        readings.push_back({.measure = kGpuCounters[index].measure,
                            .name = std::string(kGpuCounters[index].name),
                            .amount = added});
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
    const std::vector<pid_t> before = std::exchange(gpu.pids, {});
    for (const GpuProcess& process :
         std::span(processes).first(std::min<std::size_t>(count, processes.size())))
      gpu.pids.push_back(static_cast<pid_t>(process.pid));
    if (round.wants_levels || gpu.pids != before)
      readings.push_back({Measure::kProbed, std::string(text_of(ProbeKind::kGpu))});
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

  // A job's ranks often hold an idle context on its first GPU.
  static void add_other_processes(const Gpu& gpu, const Subject& subject, Round& round) {
    for (const pid_t pid : gpu.pids) {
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
  bool is_tied_ = false, has_clocks_ = true;
};

}  // namespace

std::unique_ptr<Probe> make_gpu_probe(const ProbeOptions& /*options*/) { return std::make_unique<Gpus>(); }

}  // namespace ringside::cli
