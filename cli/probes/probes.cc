#include "cli/probes/probes.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/io/output.h"

namespace ringside::cli {
namespace {

// A driver may be loaded after the agent has started.
constexpr std::chrono::seconds kTryProbeAgainAfter(300);
constexpr Nanos kProbeIsStuckAfter = 15 * kSecond;

Nanos cpu_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

Probes::Probes(const ProbeOptions& options, ProbeSet off) : options_(options) {
  const std::initializer_list<std::pair<ProbeKind, Make>> all = {
      {ProbeKind::kCpu, make_cpu_probe},
      {ProbeKind::kGpu, make_gpu_probe},
      {ProbeKind::kNic, make_nic_probe},
      {ProbeKind::kNode, make_node_probe},
      {ProbeKind::kRetransmits, make_retransmits_probe},
      {ProbeKind::kStack, make_stack_probe}};
  for (const auto& [kind, make] : all) {
    Runner& runner = runners_.emplace_back(Runner{{kind, off.has(kind) ? "off" : "idle"}});
    if (!off.has(kind))
      threads_.emplace_back(
          [this, &runner, make = make](const std::stop_token& stop) { run(runner, make, stop); });
  }
}

bool Probes::end_round() {
  const bool has_let_go = subjects_.let_go_of_failed();
  std::vector<Subject> running = subjects_.end_round();
  readings_.forget_old();
  const std::lock_guard lock(mutex_);
  const bool has_newcomer = !std::ranges::includes(running_, running, {}, &Subject::id, &Subject::id);
  running_ = std::move(running);
  if (has_newcomer) {
    ++arrivals_;
    changed_.notify_all();
  }
  return has_let_go;
}

std::vector<ProbeHealth> Probes::health() const {
  const std::lock_guard lock(mutex_);
  std::vector<ProbeHealth> all;
  for (const Runner& runner : runners_) {
    all.push_back(runner.health);
    if (runner.busy_since != 0 && monotonic_now() - runner.busy_since > kProbeIsStuckAfter)
      all.back().state = "stuck";
  }
  return all;
}

void Probes::report(Runner& runner, std::string_view state, const std::string& why) {
  if (!why.empty() && std::exchange(runner.told, why) != why)
    complain(fmt::format("the {} probe is {}: {}", text_of(runner.health.kind), state, why));
  const std::lock_guard lock(mutex_);
  runner.health.state = state;
  runner.health.cpu = cpu_of_thread();
  runner.busy_since = 0;
}

void Probes::read_while_jobs_run(Runner& runner, Probe& probe, const std::stop_token& stop) {
  std::uint64_t arrivals = 0;
  for (Nanos last = unix_now(), next_levels = 0; !stop.stop_requested();) {
    std::unique_lock lock(mutex_);
    if (running_.empty()) return;
    const Nanos now = std::max(unix_now(), last);
    Round round{running_, std::exchange(last, now), now,
                std::exchange(arrivals, arrivals_) != arrivals_ || now >= next_levels};
    runner.busy_since = monotonic_now();
    lock.unlock();

    if (round.wants_levels) next_levels = now + kLevelInterval - kReadingInterval;
    probe.read(round);
    for (const auto& [process, reading] : round.readings) readings_.add(process, reading);
    const std::string limit = probe.limit();
    report(runner, limit.empty() ? "ok" : "limited", limit);

    lock.lock();
    changed_.wait_for(lock, stop, std::chrono::nanoseconds(kReadingInterval),
                      [&] { return arrivals != arrivals_; });
  }
}

void Probes::run(Runner& runner, Make make, const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [this] { return !running_.empty(); });
    if (stop.stop_requested()) return;
    runner.busy_since = monotonic_now();
    lock.unlock();
    try {
      read_while_jobs_run(runner, *make(options_), stop);
      report(runner, "idle");
      continue;
    } catch (const Absent& absent) {
      report(runner, "absent", absent.what());
    } catch (const std::exception& error) {
      report(runner, "failing", error.what());
    }
    lock.lock();
    changed_.wait_for(lock, stop, kTryProbeAgainAfter, [] { return false; });
  }
}

}  // namespace ringside::cli
