// Which processes take a job's cores. How long it waits for them, the job measures itself.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/probes/bpf/tables.h"
#include "cli/probes/bpf_program.h"
#include "cli/probes/probe.h"
#include "cli/probes/processes.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostRivalsKept = 4;
// Parts of a round.
constexpr Nanos kLeastTakenPart = 50, kLeastBusyPart = 5;

struct RivalProcess {
  std::uint64_t time;
  std::string label;
  uid_t user;
};

void add_worst(std::vector<RivalProcess> rivals, const Subject& subject, Measure measure, Round& round) {
  std::ranges::sort(rivals, std::greater(), &RivalProcess::time);
  rivals.resize(std::min(rivals.size(), kMostRivalsKept));
  for (RivalProcess& rival : rivals)
    round.add(subject, measure, std::move(rival.label), rival.time, rival.user);
}

class CoresByBpf final : public Probe {
 public:
  CoresByBpf() : program_(BpfProgram::kCores) {}

  void read(Round& round) override {
    std::map<pid_t, std::vector<RivalProcess>> rivals;
    for (const auto& [pids, taken] : program_.take_all<core_rivals, core_taken>("taken")) {
      const std::string label = pids.taker == pids.waiter
                                    ? "its own threads"
                                    : process_label(text_of(taken.name), static_cast<pid_t>(pids.taker));
      if (static_cast<Nanos>(taken.time_ns) * kLeastTakenPart > round.end - round.start)
        rivals[static_cast<pid_t>(pids.waiter)].push_back({taken.time_ns, label, taken.user});
    }
    std::set<pid_t> gone = std::exchange(watched_, {});
    for (const Subject& subject : round.subjects) {
      add_worst(rivals[subject.pid], subject, Measure::kCoreTaken, round);
      watched_.insert(subject.pid);
      if (gone.erase(subject.pid) == 0) program_.put("watched", &subject.pid, &kIsWatched);
    }
    for (const pid_t pid : gone) program_.remove("watched", &pid);
  }

 private:
  static constexpr std::uint8_t kIsWatched = 1;

  BpfProgram program_;
  std::set<pid_t> watched_;
};

// Reading every process is dear, so it is done only while a job waits for cores.
class CoresByProc final : public Probe {
 public:
  explicit CoresByProc(std::string why) : why_(std::move(why)) {}

  void read(Round& round) override {
    const std::map<pid_t, std::uint64_t> before = std::exchange(cpu_ticks_, {});
    if (std::ranges::none_of(round.subjects, &Subject::waits_for_core)) return;
    std::vector<Busy> busy;
    for (const pid_t pid : pids_in("/proc")) {
      const std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid));
      if (!stat) continue;
      cpu_ticks_[pid] = stat->cpu_ticks;
      const auto last = before.find(pid);
      if (last == before.end() || last->second > stat->cpu_ticks) continue;
      const std::uint64_t time = (stat->cpu_ticks - last->second) * (kSecond / sysconf(_SC_CLK_TCK));
      if (static_cast<Nanos>(time) * kLeastBusyPart > round.end - round.start)
        busy.push_back(
            {pid, cores_in_use(pid), {time, process_label(stat->name, pid), owner_of(pid).value_or(0)}});
    }
    for (const Subject& subject : round.subjects) {
      if (!subject.waits_for_core) continue;
      const std::set<int> cores = cores_in_use(subject.pid);
      std::vector<RivalProcess> rivals;
      for (const Busy& other : busy)
        if (other.pid != subject.pid && std::ranges::find_first_of(other.cores, cores) != other.cores.end())
          rivals.push_back(other.rival);
      add_worst(std::move(rivals), subject, Measure::kCoreShared, round);
    }
  }

  std::string limit() const override {
    return why_ + ", so it only sees which processes are busy on the same cores";
  }

 private:
  struct Busy {
    pid_t pid;
    std::set<int> cores;
    RivalProcess rival;
  };

  // Those of its threads that can run now, or else that of its first.
  static std::set<int> cores_in_use(pid_t pid) {
    std::set<int> cores;
    const std::string threads = proc_folder(pid) + "/task/";
    for (const std::string& thread : names_in(threads))
      if (const auto stat = read_proc_stat(threads + thread); stat && stat->state == 'R')
        cores.insert(stat->core);
    if (cores.empty()) cores.insert(read_proc_stat(proc_folder(pid)).value_or(ProcStat()).core);
    return cores;
  }

  std::string why_;
  std::map<pid_t, std::uint64_t> cpu_ticks_;
};

bool knows_the_hosts_pids() {
  constexpr ino_t kFirstPidNamespace = 0xeffffffc;
  struct stat status {};
  return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == kFirstPidNamespace;
}

}  // namespace

std::unique_ptr<Probe> make_cpu_probe(const ProbeOptions& /*options*/) try {
  if (!knows_the_hosts_pids()) throw Absent("the agent is not in the host's PID namespace");
  return std::make_unique<CoresByBpf>();
} catch (const Absent& absent) {
  return std::make_unique<CoresByProc>(absent.what());
}

}  // namespace ringside::cli
