// Who a process is, in terms that hold after it has gone.
#pragma once

#include <ringside/sample_map.h>

#include <optional>
#include <string>

#include "common/base/variables.h"

namespace ringside {

// With no `job`, the launcher names it.
ringside_process identify_this_process(std::string_view job = {});
// The same for the process with that folder in /proc, but for its pid, user and start time.
ringside_process identify_process(const std::string& folder, const Variables& variables,
                                  std::string_view job);
bool is_slurm_job(const ringside_process& process);
std::string host_name();
// This process's user as the host knows it, which differs in a container that remaps users.
uid_t outer_uid();

struct ProcStat {
  std::string name;
  char state = '?';
  std::uint64_t cpu_ticks = 0, start_ticks = 0;
  int core = -1;  // on which it last ran
  int parent = 0;
  std::uint64_t page_faults = 0;
  bool is_exiting = false;       // or about to, as a fatal signal is pending
  bool handles_sigterm = false;  // it catches or ignores it
  int wait_status = 0;           // of a zombie; 0 to one who may not trace it
};
// Of the process or thread that has this folder in /proc.
std::optional<ProcStat> read_proc_stat(const std::string& folder);

// Empty if that process's pid means nothing here: another host or PID namespace.
std::optional<bool> is_running(const ringside_process& process);
// By a signal or a debugger. For one that is running.
bool is_stopped(const ringside_process& process);

}  // namespace ringside
