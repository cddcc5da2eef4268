#include "common/base/process.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <sstream>

#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside {
namespace {

// The kernel's PF_EXITING and PF_SIGNALED.
constexpr std::uint64_t kExitingFlags = 0x4 | 0x400;

bool has_signal(std::uint64_t set, int signal) { return (set >> (signal - 1) & 1) != 0; }

int number_or(std::string_view text, int fallback) {
  std::from_chars(text.data(), text.data() + text.size(), fallback);
  return fallback;
}

std::uint64_t pid_namespace(const std::string& folder = "/proc/self") {
  struct stat status {};
  return stat((folder + "/ns/pid").c_str(), &status) == 0 ? status.st_ino : 0;
}

// The pods of a job are named for it, with a role or a number after that.
std::string job_of_pod(std::string pod) {
  const std::size_t last = pod.find_last_not_of("0123456789");
  if (last != std::string::npos && pod[last] == '-') pod.resize(last);
  for (const std::string_view role : {"-master", "-worker", "-launcher"})
    if (pod.ends_with(role)) return pod.substr(0, pod.size() - role.size());
  return pod;
}

// A JobSet's pod is SET-ROLE-JOB-POD in the subdomain SET, which the kubelet writes into /etc/hosts.
std::string job_set_of_pod(const std::string& root, const std::string& pod) {
  const std::string hosts = kernel_text(root + "/etc/hosts");
  const std::size_t found = hosts.find(pod + ".");
  if (pod.empty() || found == std::string::npos) return "";
  std::string_view rest = std::string_view(hosts).substr(found + pod.size() + 1);
  const std::string set(take_until(".", rest));
  const std::string_view numbers = std::string_view(pod).substr(pod.find_last_not_of("0123456789-") + 1);
  return pod.starts_with(set + "-") && std::ranges::count(numbers, '-') >= 2 ? set : "";
}

std::string job_from_launcher(const std::string& root, const Variables& variables) {
  if (const std::string_view id = variables.first_of({"SLURM_JOB_ID"}); !id.empty()) return std::string(id);
  const bool in_pod = !variables.first_of({"KUBERNETES_SERVICE_HOST"}).empty();
  if (in_pod) {
    std::string name(variables.first_of({"JOBSET_NAME"}));
    if (name.empty()) name = job_set_of_pod(root, std::string(variables.first_of({"HOSTNAME"})));
    if (name.empty()) name = variables.first_of({"JOB_NAME"});
    if (!name.empty()) return name;
  }
  // torchrun says "none" when it was given no --rdzv-id.
  if (const std::string_view id = variables.first_of({"TORCHELASTIC_RUN_ID"}); !id.empty() && id != "none")
    return std::string(id);
  return in_pod ? job_of_pod(std::string(variables.first_of({"POD_NAME", "HOSTNAME"}))) : "";
}

}  // namespace

std::optional<ProcStat> read_proc_stat(const std::string& folder) {
  const std::string text = kernel_text(folder + "/stat");
  // The second field is the program's name, which may hold anything.
  const std::size_t name_at = text.find('('), name_end = text.rfind(") ");
  if (name_end == std::string::npos || name_end < name_at) return std::nullopt;
  std::string_view fields = std::string_view(text).substr(name_end + 2);
  ProcStat stat{text.substr(name_at + 1, name_end - name_at - 1), fields.empty() ? '?' : fields.front()};
  for (int field = 3; !fields.empty(); ++field) {
    const std::uint64_t number = leading_number(take_until(" ", fields)).value_or(0);
    if (field == 4) stat.parent = static_cast<int>(number);
    if (field == 9) stat.is_exiting = (number & kExitingFlags) != 0;
    if (field == 10 || field == 12) stat.page_faults += number;
    if (field == 31) stat.is_exiting |= has_signal(number, SIGKILL);
    if (field == 33 || field == 34) stat.handles_sigterm |= has_signal(number, SIGTERM);
    if (field == 52) stat.wait_status = static_cast<int>(number);
    if (field == 14 || field == 15) stat.cpu_ticks += number;
    if (field == 22) stat.start_ticks = number;
    if (field == 39) stat.core = static_cast<int>(number);
  }
  return stat;
}

std::string host_name() {
  char name[sizeof(ringside_process::host)]{};
  gethostname(name, sizeof name - 1);
  return name;
}

uid_t outer_uid() {
  const uid_t own = geteuid();
  std::istringstream ranges(kernel_text("/proc/self/uid_map"));
  for (std::uint64_t inner = 0, outer = 0, count = 0; ranges >> inner >> outer >> count;)
    if (own >= inner && own - inner < count) return outer + (own - inner);
  return own;
}

ringside_process identify_this_process(std::string_view job) {
  ringside_process process = identify_process("/proc/self", Variables::of_this_process(), job);
  process.start_unix_ns = unix_now();
  process.pid = getpid();
  process.uid = geteuid();
  return process;
}

ringside_process identify_process(const std::string& folder, const Variables& variables,
                                  std::string_view job) {
  ringside_process process{};
  process.start_ticks = read_proc_stat(folder).value_or(ProcStat{}).start_ticks;
  process.pid_namespace = pid_namespace(folder);
  process.rank =
      number_or(variables.first_of({"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}), -1);
  process.world_size =
      number_or(variables.first_of({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"}), 0);
  copy_text(process.host, host_name());
  copy_text(process.job,
            job.empty() ? job_from_launcher(folder == "/proc/self" ? "" : folder + "/root", variables) : job);
  return process;
}

bool is_slurm_job(const ringside_process& process) {
  return process.job[0] != '\0' &&
         text_of(process.job) == Variables::of_this_process().first_of({"SLURM_JOB_ID"});
}

std::optional<bool> is_running(const ringside_process& process) {
  if (process.pid <= 0 || process.pid_namespace != pid_namespace() || text_of(process.host) != host_name())
    return std::nullopt;
  if (const auto stat = read_proc_stat("/proc/" + std::to_string(process.pid)))
    return stat->state != 'Z' && (process.start_ticks == 0 || stat->start_ticks == process.start_ticks);
  return kill(process.pid, 0) == 0 || errno == EPERM;  // /proc may hide other users' processes
}

bool is_stopped(const ringside_process& process) {
  const char state = read_proc_stat("/proc/" + std::to_string(process.pid)).value_or(ProcStat{}).state;
  return state == 'T' || state == 't';
}

}  // namespace ringside
