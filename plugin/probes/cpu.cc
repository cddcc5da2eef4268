#include "plugin/probes/cpu.h"

#include <sched.h>

#include <optional>
#include <utility>

#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside {
namespace {

constexpr std::size_t kMostThreadsProbed = 64;

std::optional<CpuProbe::Totals::Wait> wait_of_thread(int thread_id) {
  const std::string text = kernel_text("/proc/self/task/" + std::to_string(thread_id) + "/schedstat");
  std::string_view fields = text;
  take_until(" ", fields);
  const auto time = leading_number(take_until(" ", fields)), turns = leading_number(fields);
  if (!time || !turns) return std::nullopt;
  return CpuProbe::Totals::Wait{*time, *turns};
}

std::uint64_t cores_of_thread(int thread_id) {
  std::array<cpu_set_t, 8> cores{};
  return sched_getaffinity(thread_id, sizeof cores, cores.data()) == 0
             ? CPU_COUNT_S(sizeof cores, cores.data())
             : 0;
}

// In a container with no namespace for cgroups, only the last of them exists, and is its own.
std::vector<std::string> own_cpu_cgroups() {
  const std::string text = kernel_text("/proc/self/cgroup");
  std::string root = "/sys/fs/cgroup", path;
  for (std::string_view lines = text; !lines.empty();) {
    std::string_view line = take_until("\n", lines);
    take_until(":", line);
    const std::string controllers = "," + std::string(take_until(":", line)) + ",";
    if (controllers == ",,") path = line;
    if (controllers.find(",cpu,") == std::string::npos) continue;
    root += "/cpu";  // version 1
    path = line;
    break;
  }
  std::vector<std::string> folders{root};
  for (; path.size() > 1 && path.starts_with('/'); path.resize(path.rfind('/')))
    folders.push_back(root + path);
  return folders;
}

std::uint64_t growth(std::uint64_t before, std::uint64_t now) { return now - std::min(before, now); }

}  // namespace

// Its counts are dearer to read than whether a group has a limit. A process can be moved to another.
std::uint64_t CpuProbe::newly_throttled() {
  const std::map<std::string, std::uint64_t> before = std::exchange(throttled_by_cgroup_, {});
  std::uint64_t longest = 0;
  for (const std::string& folder : own_cpu_cgroups()) {
    if (!leading_number(kernel_text(folder + "/cpu.max") + kernel_text(folder + "/cpu.cfs_quota_us")))
      continue;
    const std::string counts = kernel_text(folder + "/cpu.stat");
    const std::uint64_t time = throttled_by_cgroup_[folder] =
        leading_number(value_after("throttled_usec", counts)).value_or(0) * kMicrosecond +
        leading_number(value_after("throttled_time", counts)).value_or(0);
    if (const auto last = before.find(folder); last != before.end())
      longest = std::max(longest, growth(last->second, time));
  }
  return longest;
}

void CpuProbe::note_thread(int thread_id, Role role, Nanos now) {
  is_active_ = true;
  if (threads_.size() >= kMostThreadsProbed || threads_.contains({thread_id, role})) return;
  threads_[{thread_id, role}] = wait_of_thread(thread_id).value_or(Totals::Wait());
  if (first_.until != 0) return;
  first_ = totals_ = {.until = now, .throttled = newly_throttled()};
  due_ = now + interval_;
}

std::vector<Reading> CpuProbe::read(Nanos now) {
  if (!std::exchange(is_active_, false)) return {};
  const Totals before = totals_;
  std::array<Totals::Wait, kRoles> added{};
  std::uint64_t fewest_cores = 0;
  for (auto thread = threads_.begin(); thread != threads_.end();) {
    const auto [thread_id, role] = thread->first;
    const std::optional<Totals::Wait> wait = wait_of_thread(thread_id);
    if (!wait) {
      thread = threads_.erase(thread);
      continue;
    }
    const Totals::Wait last = std::exchange((thread++)->second, *wait);
    const Totals::Wait own{growth(last.time, wait->time), growth(last.turns, wait->turns)};
    // Calling threads take turns, as forward and backward do, and proxies work side by side.
    if (role == kCaller) added[role] = {added[role].time + own.time, added[role].turns + own.turns};
    if (role == kProxy && own.time > added[role].time) added[role] = own;
    if (const std::uint64_t cores = cores_of_thread(thread_id); fewest_cores == 0 || cores < fewest_cores)
      fewest_cores = cores;
  }
  for (const Role role : {kCaller, kProxy}) {
    totals_.waits[role].time += added[role].time;
    totals_.waits[role].turns += added[role].turns;
  }
  if (fewest_cores > 0) totals_.cores = fewest_cores;
  // The kernel adds up the time of all cores.
  totals_.throttled += std::min<std::uint64_t>(newly_throttled(), now - before.until);
  totals_.until = now;
  const std::uint64_t longest = std::max(added[kCaller].time, added[kProxy].time);
  wait_percent_ = std::min<std::uint64_t>(100 * longest / std::max<Nanos>(now - before.until, 1), 100);
  interval_ = std::min(interval_ * 3 / 2, kReadingInterval);
  due_ = now + interval_;
  return readings_since(before);
}

std::vector<Reading> CpuProbe::readings_since(const Totals& earlier) const {
  const Totals& before = earlier.until == 0 ? first_ : earlier;
  const Nanos start = before.until, end = totals_.until;
  if (end <= start || totals_.cores == 0) return {};
  std::vector<Reading> readings{{Measure::kCores, "", start, end, totals_.cores}};
  for (const Role role : {kCaller, kProxy}) {
    const Totals::Wait &now = totals_.waits[role], &then = before.waits[role];
    if (now.turns > then.turns)
      readings.push_back(
          {Measure::kCoreWait, std::string(role == kCaller ? kCallingThreads : kProxyThread), start, end,
           now.time - then.time,
           static_cast<std::uint32_t>(std::min<std::uint64_t>(now.turns - then.turns, UINT32_MAX))});
  }
  if (const std::uint64_t throttled = growth(before.throttled, totals_.throttled))
    readings.push_back({Measure::kCpuThrottled, "", start, end, throttled});
  return readings;
}

}  // namespace ringside
