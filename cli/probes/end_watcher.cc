#include "cli/probes/end_watcher.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <fstream>

#include "cli/probes/processes.h"
#include "common/base/kernel_file.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// The same on every architecture, and missing from older headers.
constexpr long kPidfdOpen = 434;

// From Linux 6.15, a pidfd still has this once its process has been reaped.
std::optional<int> wait_status_by(const Descriptor& handle) {
  constexpr std::uint64_t kHasExit = 1 << 3;
  struct {
    std::uint64_t mask = kHasExit;
    std::array<std::uint32_t, 13> unused{};
    std::int32_t exit_code = 0;
  } info;
  if (ioctl(handle.get(), _IOWR(0xff, 11, info), &info) != 0 || (info.mask & kHasExit) == 0)
    return std::nullopt;
  return info.exit_code;
}

std::optional<std::uint64_t> oom_kills_in(const std::string& file) {
  std::ifstream counters(file);
  std::uint64_t count = 0;
  for (std::string name; counters >> name >> count;)
    if (name == "oom_kill") return count;
  return std::nullopt;
}

// The nearest cgroup that counts them, or else the whole host.
std::string oom_file_of(pid_t pid) {
  const std::string groups = kernel_text(proc_folder(pid) + "/cgroup");
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view line = take_until("\n", lines);
    take_until(":", line);
    const std::string_view controllers = take_until(":", line);
    if (!controllers.empty() && controllers != "memory") continue;
    for (; line.starts_with('/') && line.find("..") == std::string_view::npos;
         line = line.substr(0, line.rfind('/'))) {
      std::string file = controllers.empty()
                             ? "/sys/fs/cgroup" + std::string(line) + "/memory.events"
                             : "/sys/fs/cgroup/memory" + std::string(line) + "/memory.oom_control";
      if (oom_kills_in(file)) return file;
    }
  }
  return "/proc/vmstat";
}

}  // namespace

void EndWatcher::watch(pid_t pid) {
  if (is_watching(pid)) return;
  Descriptor handle = Descriptor::adopt(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
  const std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid));
  if (!stat) return;
  Watched watched{std::move(handle), stat->start_ticks, !link_target(proc_folder(pid) + "/ns/pid").empty(),
                  oom_file_of(pid)};
  const std::lock_guard lock(mutex_);
  std::erase_if(oom_kills_, [this](const auto& counted) {
    return std::ranges::none_of(watched_,
                                [&](const auto& one) { return one.second.oom_file == counted.first; });
  });
  oom_kills_[watched.oom_file] = oom_kills_in(watched.oom_file).value_or(0);
  watched_.try_emplace(pid, std::move(watched));
}

bool EndWatcher::is_watching(pid_t pid) const {
  const std::lock_guard lock(mutex_);
  return watched_.contains(pid);
}

bool EndWatcher::note_end(pid_t pid, Watched& watched) {
  ringside_observed_ending& observed = watched.observed;
  pollfd ended{watched.handle.get(), POLLIN, 0};
  const bool has_ended = poll(&ended, 1, 0) > 0;
  std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid));
  if (stat && stat->start_ticks != watched.start_ticks) stat.reset();
  // Python takes its handlers away as it exits.
  if (stat && stat->handles_sigterm) observed.handled_sigterm = 1;
  if (watched.handle.valid() ? !has_ended : stat && stat->state != 'Z') return false;
  observed.gone_unix_ns = unix_now();
  const std::optional<int> status =
      stat && watched.may_trace ? stat->wait_status : wait_status_by(watched.handle);
  observed.has_wait_status = status ? 1 : 0;
  observed.wait_status = status.value_or(0);
  std::uint64_t& counted = oom_kills_[watched.oom_file];
  if (observed.wait_status == SIGKILL && oom_kills_in(watched.oom_file) > counted) {
    ++counted;
    observed.was_out_of_memory = 1;
  }
  return true;
}

std::vector<EndWatcher::Ended> EndWatcher::wait(Nanos timeout) {
  std::vector<pollfd> handles;
  std::unique_lock lock(mutex_);
  handles.reserve(watched_.size());
  for (const auto& [pid, watched] : watched_) handles.push_back({watched.handle.get(), POLLIN, 0});
  lock.unlock();
  poll(handles.data(), handles.size(), static_cast<int>(timeout / kMillisecond));
  lock.lock();
  std::vector<Ended> ended;
  for (auto& [pid, watched] : watched_)
    if (note_end(pid, watched)) ended.push_back({pid, watched.observed});
  if (ended.empty()) return ended;
  for (const Ended& one : ended) watched_.erase(one.pid);
  // Those that are not exiting yet were not ended together with these.
  const Nanos now = unix_now();
  for (auto& [pid, watched] : watched_)
    if (const std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid)); stat && !stat->is_exiting)
      watched.observed.alive_unix_ns = now;
  return ended;
}

}  // namespace ringside::cli
