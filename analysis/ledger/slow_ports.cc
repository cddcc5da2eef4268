// Compares each port's time on the wire with that of the other ports in the same jobs, which send like
// messages.
#include "analysis/ledger/ranking.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kLeastPortsCompared = 3;
// A tree gives some ports twice the load of others, so one job says less than several do.
constexpr double kSlowInSeveralJobs = 1.5, kSlowInOneJob = 3;

// A socket's sends also wait for a receiver that is late.
std::set<JobName> jobs_with_late_ranks(const std::vector<RankedJob>& jobs) {
  std::set<JobName> found;
  for (const RankedJob& job : jobs)
    for (const RankedJob::Loss& loss : job.losses)
      if (loss.blame.kind == LateRank::kKind || loss.blame.kind == Imbalance::kKind) found.insert(job.job);
  return found;
}

bool stands_out(const SlowPort& port) {
  return port.slowness >= kSlowInOneJob || (port.slow_jobs >= 2 && 2 * port.slow_jobs >= port.jobs);
}

}  // namespace

std::vector<SlowPort> slow_ports_in(const Ledger& ledger, const std::vector<RankedJob>& jobs) {
  std::map<JobName, std::vector<const Ledger::Pace*>> by_job;
  for (const Ledger::Pace& pace : ledger.paces) by_job[pace.job].push_back(&pace);
  for (const JobName& job : jobs_with_late_ranks(jobs)) by_job.erase(job);
  std::map<std::string_view, std::map<std::string_view, SlowPort>> by_host;
  for (const auto& [job, own] : by_job) {
    if (own.size() < kLeastPortsCompared || job.name.empty()) continue;
    std::vector<double> paces;
    for (const Ledger::Pace* pace : own) paces.push_back(pace->seconds_for_byte);
    const double typical = percentile(paces, 50);
    for (const Ledger::Pace* pace : own) {
      SlowPort& port =
          by_host[pace->host].try_emplace(pace->nic, SlowPort{pace->host, pace->nic, 0, 0, 0}).first->second;
      const double slowness = pace->seconds_for_byte / typical;
      port.slowness = std::max(port.slowness, slowness);
      port.slow_jobs += slowness >= kSlowInSeveralJobs;
      ++port.jobs;
    }
  }
  std::vector<SlowPort> slow;
  for (const auto& [host, ports] : by_host) {
    std::vector<SlowPort> own;
    for (const auto& [nic, port] : ports)
      if (stands_out(port)) own.push_back(port);
    if (own.size() > 1 && own.size() == ports.size()) {
      own = {std::ranges::min(own, {}, &SlowPort::slowness)};
      own.front().nic.clear();
    }
    slow.insert(slow.end(), own.begin(), own.end());
  }
  std::ranges::stable_sort(slow, std::greater(), &SlowPort::slowness);
  return slow;
}

}  // namespace ringside::analysis
