#include "cli/probes/starts.h"

#include <bit>
#include <fstream>

#include "cli/probes/processes.h"
#include "cli/probes/stack.h"
#include "common/base/kernel_file.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLargestEnvironment = 1 << 20, kMostRanksFollowed = 256, kMostStacksAtStart = 16;
// With less in a second, a rank only polls.
constexpr double kLeastCoreShare = 0.1, kLeastPageFaults = 64, kLeastBytes = 64 << 10;

Nanos time_of_boot() {
  std::ifstream lines("/proc/stat");
  for (std::string line; std::getline(lines, line);)
    if (const auto seconds = leading_number(value_after("btime", line)))
      return static_cast<Nanos>(*seconds) * kSecond;
  return 0;
}

Nanos time_in_ticks(std::uint64_t ticks) {
  return static_cast<Nanos>(ticks) * (kSecond / sysconf(_SC_CLK_TCK));
}

Variables variables_of(pid_t pid) {
  std::ifstream file(proc_folder(pid) + "/environ");
  std::string text;
  for (std::string variable; text.size() < kLargestEnvironment && std::getline(file, variable, '\0');)
    text.append(variable).push_back('\0');
  return Variables(text);
}

std::uint64_t bytes_moved_by(pid_t pid) {
  const std::string counts = kernel_text(proc_folder(pid) + "/io");
  return leading_number(value_after("rchar", counts)).value_or(0) +
         leading_number(value_after("wchar", counts)).value_or(0);
}

}  // namespace

Starts::Starts(Settings settings, IsLeftOut is_left_out, pid_t ancestor)
    : settings_(std::move(settings)),
      is_left_out_(std::move(is_left_out)),
      ancestor_(ancestor),
      booted_(time_of_boot()) {}

std::optional<Starts::Launched> Starts::examine(pid_t pid) const {
  if (ancestor_ != 0 && !descends_from(ancestor_, pid)) return std::nullopt;
  const Variables variables = variables_of(pid);
  if (variables.first_of({"NCCL_PROFILER_PLUGIN"}).find("ringside") == std::string_view::npos)
    return std::nullopt;
  // Of a job with its maps elsewhere, we could not tell that it has started.
  const std::string_view run_dir = variables.first_of({"RINGSIDE_RUN_DIR"});
  if (ancestor_ == 0 && (run_dir.empty() ? default_run_dir() : resolve_path(run_dir)) != settings_.run_dir)
    return std::nullopt;
  ringside_process process =
      identify_process(proc_folder(pid), variables, variables.first_of({"RINGSIDE_JOB"}));
  const std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid));
  const std::optional<uid_t> user = owner_of(pid);
  if (!stat || !user || process.rank < 0 || process.world_size < 2) return std::nullopt;
  process.pid = own_pid_of(pid);
  process.uid = *user;
  process.start_unix_ns = booted_ + time_in_ticks(process.start_ticks);
  if (const std::string_view pod = variables.first_of({"HOSTNAME"}); process.pid != pid && !pod.empty())
    copy_text(process.host, pod);
  std::string environment;
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"})
    add_setting(name, variables.first_of({name}), environment);
  variables.add_tuning_to(environment);
  return Launched{{*user, text_of(process.job), process.rank, process.world_size,
                   std::string(variables.first_of({"LOCAL_RANK"}))},
                  process,
                  stat->parent,
                  std::move(environment),
                  static_cast<unsigned>(leading_number(variables.first_of({"MASTER_PORT"})).value_or(0)),
                  stat->name == "ringside"};
}

// A script can set a rank's variables and exec at any time, so each process is looked at again, ever more
// rarely.
void Starts::scan() {
  std::map<pid_t, std::uint64_t> scans;
  std::map<pid_t, Launched> launched;
  for (const pid_t pid : pids_in("/proc")) {
    const std::uint64_t count = scans.emplace_hint(scans.end(), pid, scans_[pid] + 1)->second;
    auto known = launched_.extract(pid);
    const bool is_due = std::has_single_bit(count) && (!known || !known.mapped().is_left_out);
    if (std::optional<Launched> found = is_due ? examine(pid) : std::nullopt) {
      launched.emplace(pid, std::move(*found));
    } else if (known) {
      launched.insert(std::move(known));
    }
  }
  scans_ = std::move(scans);
  launched_ = std::move(launched);
}

std::map<pid_t, std::vector<pid_t>> Starts::ranks_by_first_process() {
  std::map<pid_t, std::vector<pid_t>> ranks;
  for (auto& [pid, own] : launched_) {
    pid_t first = pid;
    // A pid that is used again could close a circle.
    for (std::size_t steps = 0; steps < launched_.size(); ++steps) {
      const auto parent = launched_.find(launched_.at(first).parent);
      if (parent == launched_.end()) break;
      if (parent->second.identity != own.identity) {
        parent->second.is_left_out = true;
        break;
      }
      first = parent->first;
    }
    own.is_left_out = own.is_left_out || is_left_out_(own.process, own.process.uid);
    std::vector<pid_t>& pids = ranks[first];
    pids.insert(pid == first ? pids.begin() : pids.end(), pid);
  }
  std::erase_if(ranks, [this](const auto& rank) {
    if (std::ranges::none_of(rank.second, [this](pid_t pid) { return launched_.at(pid).is_left_out; }))
      return false;
    for (const pid_t pid : rank.second) launched_.at(pid).is_left_out = true;
    return true;
  });
  return ranks;
}

bool Starts::follow(const std::vector<pid_t>& pids, Followed& rank) const {
  const Nanos now = unix_now();
  // A program that never uses NCCL stays here for good.
  constexpr Nanos kAgeForEachLook = 64, kMostBetweenLooks = 30 * kSecond;
  if (pids == rank.pids &&
      now - rank.last_look <
          std::min((rank.last_look - rank.first_look) / kAgeForEachLook, kMostBetweenLooks))
    return true;
  Followed next{pids.front(), pids, {}, {}, rank.first_look != 0 ? rank.first_look : now, now, now};
  for (const pid_t pid : pids) {
    const std::optional<ProcStat> stat = read_proc_stat(proc_folder(pid));
    const std::optional<StartProgress> progress = start_progress_of(pid, launched_.at(pid).store_port);
    if (!progress) return false;
    // One that is ending has let go of all that tells, so its last look stands.
    if (pid == rank.pid &&
        (!stat || read_proc_stat(proc_folder(pid)).value_or(ProcStat{.is_exiting = true}).is_exiting))
      return true;
    if (!stat) continue;
    if (progress->stage > next.progress.stage) std::tie(next.pid, next.progress) = std::pair(pid, *progress);
    next.activity = {next.activity.cpu_ticks + stat->cpu_ticks, next.activity.page_faults + stat->page_faults,
                     next.activity.bytes + bytes_moved_by(pid)};
  }
  // So it does of one that is tearing down.
  if (next.pid == rank.pid && next.progress.stage < rank.progress.stage) return true;
  const auto per_second = [&](std::uint64_t Activity::*count) {
    return static_cast<double>(next.activity.*count - rank.activity.*count) * kSecond /
           static_cast<double>(std::max<Nanos>(now - rank.last_look, 1));
  };
  // NCCL's bootstrap spins while it waits.
  const bool computes =
      next.progress.stage != StartStage::kBootstrap &&
      per_second(&Activity::cpu_ticks) * static_cast<double>(time_in_ticks(1)) >= kLeastCoreShare * kSecond;
  if (pids == rank.pids && next.progress.stage == rank.progress.stage && !computes &&
      per_second(&Activity::page_faults) < kLeastPageFaults && per_second(&Activity::bytes) < kLeastBytes) {
    next.still_since = rank.still_since;
    next.stack = std::move(rank.stack);
  }
  rank = std::move(next);
  return true;
}

void Starts::look() {
  scan();
  std::map<pid_t, Followed> followed;
  for (const auto& [first, pids] : ranks_by_first_process()) {
    if (followed.size() == kMostRanksFollowed) break;
    Followed& rank = followed_[first];
    if (!follow(pids, rank)) {
      launched_.at(first).is_left_out = true;
    } else if (launched_.contains(rank.pid)) {
      followed.emplace(first, std::move(rank));
    }
  }
  followed_ = std::move(followed);
}

std::string Starts::read_stacks_after(Nanos standstill) {
  if (settings_.probes_off.has(ProbeKind::kStack) || ranks().empty()) return "";
  std::vector<Followed*> still;
  std::vector<pid_t> pids;
  for (auto& [first, rank] : followed_) {
    if (rank.stack || rank.last_look - rank.still_since < standstill || pids.size() == kMostStacksAtStart)
      continue;
    still.push_back(&rank);
    pids.push_back(rank.pid);
  }
  std::string limit;
  for (std::size_t index = 0; Stack & stack : read_stacks(pids)) {
    still[index++]->stack = std::move(stack.readings);
    if (!stack.limit.empty()) limit = stack.limit;
  }
  return limit;
}

std::vector<StartingRank> Starts::ranks() const {
  const auto job_of = [](const ringside_process& process) {
    return std::pair(process.uid, text_of(process.job));
  };
  std::set<std::pair<uid_t, std::string>> jobs;
  for (const auto& [first, rank] : followed_)
    if (rank.progress.stage >= StartStage::kLoadedNccl) jobs.insert(job_of(launched_.at(rank.pid).process));
  std::vector<StartingRank> ranks;
  for (const auto& [first, rank] : followed_) {
    const Launched& own = launched_.at(rank.pid);
    if (!jobs.contains(job_of(own.process))) continue;
    analysis::Snapshot snapshot{.user = own.process.uid,
                                .process = own.process,
                                .heartbeat = unix_now(),
                                .liveness = Liveness::kRunning,
                                .environment = own.environment,
                                .has_summaries = true};
    snapshot.summaries.push_back(
        summary_of(Reading{Measure::kStart, rank.progress.address, rank.still_since, rank.last_look,
                           static_cast<std::uint64_t>(rank.progress.stage)}));
    for (const Reading& reading : rank.stack.value_or(std::vector<Reading>()))
      snapshot.summaries.push_back(summary_of(reading));
    ranks.push_back({rank.pid, std::move(snapshot), rank.still_since < rank.last_look});
  }
  return ranks;
}

}  // namespace ringside::cli
