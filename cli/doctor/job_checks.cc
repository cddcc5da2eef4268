// What a job needs of its host and its environment.
#include <sys/timex.h>

#include <filesystem>

#include "analysis/text/phrases.h"
#include "cli/doctor/checks.h"
#include "cli/host/loading.h"
#include "common/base/local_socket.h"
#include "common/base/text.h"
#include "common/map/bpf.h"
#include "common/map/store.h"
#include "common/model/gpu_timing.h"

namespace ringside::cli {
namespace {

constexpr int kOldestNccl = 22300, kNewestNccl = 23299, kFirstWithGroups = 22800,
              kFirstWithoutStampProxy = 23100;

Check check_settings(const Settings& settings) {
  if (settings.problems.empty()) return {Check::kOk, "every RINGSIDE_ variable that is set is valid"};
  return {Check::kFail, joined(settings.problems, " "),
          "correct or unset them; `ringside settings` lists what each takes"};
}

Check check_nccl(const std::string& given, const std::string& python, int& version) try {
  const Nccl nccl = open_nccl(given.empty() ? likely_nccl(python) : resolve_path(given));
  const std::string found = fmt::format("{} at {}", nccl.version_text(), nccl.path);
  if (nccl.version < kOldestNccl)
    return {Check::kFail, found + " has no profiler interface", "use NCCL 2.23 or later"};
  version = nccl.version;
  if (nccl.version > kNewestNccl)
    return {Check::kWarn, found + " is newer than any that Ringside is tested with",
            "check a short trace before you rely on it"};
  return {Check::kOk, found};
} catch (const std::runtime_error& error) {
  return {given.empty() ? Check::kWarn : Check::kFail, error.what(),
          "name the job's library with --nccl PATH/libnccl.so.2"};
}

Check check_loader() {
  const char* setting = std::getenv("NCCL_PROFILER_PLUGIN");
  try {
    return {Check::kOk, "finds " + open_profiler({kPluginName}).path};
  } catch (const std::runtime_error& error) {
    const bool given_by_path = setting && std::strchr(setting, '/');
    try {
      return {
          given_by_path ? Check::kWarn : Check::kFail, error.what(),
          fmt::format(
              "add {} to LD_LIBRARY_PATH, or to /etc/ld.so.conf.d and run ldconfig; or use `ringside run`",
              find_plugin_folder())};
    } catch (const std::runtime_error&) {
      return {Check::kFail, error.what(), "install the plugin: make install"};
    }
  }
}

Check check_plugin_name(int nccl_version) {
  const char* given = std::getenv("NCCL_PROFILER_PLUGIN");
  const std::string setting = given ? given : "";
  const std::string shown =
      setting.empty() ? "NCCL_PROFILER_PLUGIN is not set" : "NCCL_PROFILER_PLUGIN=" + setting;
  const std::string mend = fmt::format("export NCCL_PROFILER_PLUGIN={}, or use `ringside run`", kPluginName);
  if (setting == kPluginName) return {Check::kOk, shown + ", which every NCCL release takes"};
  try {
    const LoadedLibrary library =
        open_profiler(names_tried(setting, nccl_version ? nccl_version : kNewestNccl));
    if (!library.is_ringside)
      return {Check::kFail, fmt::format("{}, so NCCL loads {} in Ringside's place", shown, library.path),
              mend};
    if (nccl_version == 0) return {Check::kWarn, shown + ", which not every NCCL release takes", mend};
    return {Check::kOk, fmt::format("{}, so this NCCL loads {}", shown, library.path)};
  } catch (const std::runtime_error& error) {
    return {Check::kFail, fmt::format("{}, so this NCCL loads nothing: {}", shown, error.what()), mend};
  }
}

std::string plugin_that_a_job_gets() {
  const char* setting = std::getenv("NCCL_PROFILER_PLUGIN");
  if (setting && std::strchr(setting, '/') && std::strstr(setting, "ringside")) return setting;
  try {
    return open_profiler({kPluginName}).path;
  } catch (const std::runtime_error&) {
    return find_plugin_folder() + "/" + kPluginName;
  }
}

// NCCL says nothing when the loader refuses a profiler, and a conda environment brings a C++ runtime of its
// own.
Check check_python(const std::string& given) try {
  const PythonLoad load = load_in_python(given, plugin_that_a_job_gets());
  if (load.error.empty()) return {Check::kOk, load.python + " loads the plugin"};
  return {Check::kFail, fmt::format("{} cannot load the plugin: {}", load.python, load.error),
          "install the portable archive or wheel (make portable), which needs only glibc 2.28"};
} catch (const std::runtime_error& error) {
  return {given.empty() ? Check::kWarn : Check::kFail, error.what(), "name the job's Python with --python"};
}

// Throws std::system_error unless a file can be made there. Leaves nothing behind.
std::filesystem::path nearest_writable(const std::string& folder) {
  std::filesystem::path existing = folder;
  while (!std::filesystem::exists(existing)) existing = existing.parent_path();
  if (!std::filesystem::is_directory(existing)) throw_error(ENOTDIR, existing);
  if (eaccess(existing.c_str(), W_OK | X_OK) != 0) throw_error(errno, "cannot write in " + existing.string());
  return existing;
}

Check check_bpf(const Settings& settings, bool has_agent) try {
  bpf::create_map();
  if (!bpf::is_on_bpffs(settings.bpf_dir))
    throw std::runtime_error(settings.bpf_dir + " is not on a bpffs (mount -t bpf bpf /sys/fs/bpf)");
  nearest_writable(settings.bpf_dir);
  return {Check::kOk, "this user can pin maps in " + settings.bpf_dir};
} catch (const std::runtime_error& error) {
  if (LocalSocket::connect_to(settings.agent_socket).valid())
    return {Check::kOk, "the agent gives maps on " + settings.agent_socket};
  if (has_agent)
    return {Check::kWarn,
            fmt::format("{}, and the agent gives no maps, so samples go to a file", error.what()),
            "give the agent root's rights and a bpffs (mount -t bpf bpf /sys/fs/bpf); its log has the cause"};
  return {Check::kWarn, fmt::format("{}, and no agent answers, so samples go to a file", error.what()),
          "run `ringside agent` as root; in a container, mount the folder of RINGSIDE_AGENT_SOCKET"};
}

Check check_run_dir(const Settings& settings) try {
  const std::uintmax_t room = std::filesystem::space(nearest_writable(settings.run_dir)).available;
  if (std::filesystem::exists(std::filesystem::symlink_status(settings.run_dir))) make_run_folder(settings);
  const std::string found = fmt::format("{} has {} free", settings.run_dir, bytes_text(room));
  if (room >= kRoomyBytes) return {Check::kOk, found};
  return {room < kScarceBytes ? Check::kFail : Check::kWarn,
          found + ", which is too little for full-size maps",
          "make it 1 GiB or more (docker run --shm-size=2g; in Kubernetes, an emptyDir with medium: Memory)"};
} catch (const std::runtime_error& error) {
  return {Check::kFail, error.what(), "set RINGSIDE_RUN_DIR to a folder of this user's that is in memory"};
}

Check check_gpu_timing(const Settings& settings, int nccl_version) {
  const auto off = [](GpuTimingState reason, const char* mend) {
    return Check{Check::kWarn,
                 fmt::format("off, because {}, so waits on NVLink are not seen", why_off(reason)), mend};
  };
  if (settings.gpu_timing == GpuTiming::kOff)
    return off(GpuTimingState::kSetting, "unset RINGSIDE_GPU_TIMING");
  if (settings.gpu_timing == GpuTiming::kOn) return {Check::kOk, "on, whatever it costs"};
  if (nccl_version != 0 && nccl_version < kFirstWithGroups)
    return off(GpuTimingState::kOldNccl, "use NCCL 2.28 or later");
  const std::uint64_t communicators = free_shm_bytes() / kShmForEachCommunicator;
  const bool needs_shm = nccl_version < kFirstWithoutStampProxy;
  if (needs_shm && communicators == 0)
    return off(GpuTimingState::kSmallShm,
               "use NCCL 2.31 or later, or make /dev/shm larger (docker run --shm-size=8g; in Kubernetes, an "
               "emptyDir with medium: Memory)");
  constexpr std::uint64_t kPlenty = 16;
  const std::string limit =
      needs_shm && communicators < kPlenty
          ? fmt::format(", or outgrows /dev/shm with over {}", count_of(communicators, "communicator"))
          : "";
  return {Check::kOk,
          fmt::format("on, until a job captures a CUDA graph or launches over {} operations a second{}",
                      kMostStampedLaunchesPerSecond, limit)};
}

Check check_counter() {
  if (kCycleCounterIsSteady) return {Check::kOk, "the cycle counter is steady"};
  return {Check::kWarn, "the cycle counter is not steady, so each callback costs a clock_gettime",
          "in a virtual machine, expose the invariant TSC (invtsc)"};
}

Check check_wall_clock() {
  timex state{};
  if (const int result = adjtimex(&state); result >= 0 && result != TIME_ERROR)
    return {Check::kOk, "synchronised to within " + duration_text(state.maxerror * kMicrosecond)};
  return {Check::kWarn, "not synchronised, so --at may not line up hosts",
          "run chrony, systemd-timesyncd or PTP on the host"};
}

Check check_output_dir(const Settings& settings) try {
  const std::uintmax_t room = std::filesystem::space(nearest_writable(settings.output_dir)).available;
  const std::string found = fmt::format("{} has {} free", settings.output_dir, bytes_text(room));
  if (room > settings.trace_max_bytes) return {Check::kOk, found};
  return {room == 0 ? Check::kFail : Check::kWarn, found + ", which one trace can fill",
          "set RINGSIDE_OUTPUT_DIR to a larger disk, or lower RINGSIDE_TRACE_MAX_SIZE"};
} catch (const std::runtime_error& error) {
  return {Check::kFail, error.what(), "set RINGSIDE_OUTPUT_DIR to a folder that the job can write in"};
}

}  // namespace

Checks job_checks(const Settings& settings, const DoctorOptions& options, bool has_agent) {
  int nccl_version = 0;
  return {{"settings", check_settings(settings)},
          {"nccl", check_nccl(options.nccl, options.python, nccl_version)},
          // Before the plugin is loaded by a path, after which its name alone would find it.
          {"loader", check_loader()},
          {"plugin_name", check_plugin_name(nccl_version)},
          {"python", check_python(options.python)},
          {"bpf", check_bpf(settings, has_agent)},
          {"run_dir", check_run_dir(settings)},
          {"gpu_timing", check_gpu_timing(settings, nccl_version)},
          {"cycle_counter", check_counter()},
          {"wall_clock", check_wall_clock()},
          {"output_dir", check_output_dir(settings)}};
}

}  // namespace ringside::cli
