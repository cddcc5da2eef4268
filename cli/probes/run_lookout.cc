#include "cli/probes/run_lookout.h"

#include <sys/wait.h>

#include <csignal>

#include "cli/probes/lookout.h"
#include "cli/probes/processes.h"
#include "common/base/text.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

// A small map, so that the rank is read, kept and removed as any other is.
void write_map_of(const analysis::Snapshot& snapshot, const Settings& settings) try {
  const Capacity capacity{1, static_cast<std::uint32_t>(snapshot.summaries.size())};
  const Folder folder = make_run_folder(settings);
  const std::string name = map_name(snapshot.process.pid, snapshot.process), draft = "." + name;
  const int at = folder.descriptor().get();
  const Descriptor file =
      Descriptor::adopt(openat(at, draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) return;
  if (posix_fallocate(file.get(), 0, static_cast<off_t>(map_bytes(capacity))) != 0)
    return folder.remove(draft);
  const StoredMap map = map_for_writing(file, capacity, /*is_bpf=*/false);
  initialise_map(map, snapshot.process, 0);
  map.layout().header.heartbeat_unix_ns = snapshot.heartbeat;
  for (const ringside_summary& summary : snapshot.summaries) {
    ringside_summary& slot = map.summaries().records[map.summaries().written] = summary;
    slot.event.sequence = ++map.summaries().written;
  }
  copy_text(map.environment().text, snapshot.environment);
  map.ending() = snapshot.ending;
  renameat(at, draft.c_str(), at, name.c_str());
  remove_old_maps(settings);
} catch (const std::runtime_error&) {
  // The job's own maps would have no place either.
}

// A scheduler signals every process of a job, and this one has to see what follows.
void detach_from_job() {
  setsid();
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGPIPE})
    std::signal(signal, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  for (const int descriptor : pids_in("/proc/self/fd")) close(descriptor);
  for (int descriptor = 0; descriptor <= STDERR_FILENO; ++descriptor) open("/dev/null", O_RDWR);
  std::ignore = chdir("/");
}

[[noreturn]] void look_out_for(pid_t command, const Settings& settings) noexcept {
  try {
    detach_from_job();
    Lookout lookout(
        settings, [&](const analysis::Snapshot& snapshot) { write_map_of(snapshot, settings); }, command);
    lookout.wait_for_job();
    std::_Exit(0);
  } catch (const std::exception&) {
    std::_Exit(1);
  }
}

}  // namespace

void leave_lookout_behind() {
  const Settings settings = read_settings();
  if (settings.probes_off.has(ProbeKind::kExit)) return;
  const pid_t command = getpid(), child = fork();
  if (child > 0) waitpid(child, nullptr, 0);
  if (child != 0) return;
  if (fork() == 0) look_out_for(command, settings);
  std::_Exit(0);
}

}  // namespace ringside::cli
