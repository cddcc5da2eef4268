#include "analysis/ledger/ranking.h"

#include <numeric>

#include "common/base/text.h"

namespace ringside::analysis {
namespace {

// Among all the rounds of a long job, a few name some host by chance. A part must have cost this share of the
// job, or this many seconds of it.
constexpr double kLeastShareBlamed = 0.01, kLeastSecondsBlamed = 60;
// In one job, it may be that job's own doing.
constexpr std::size_t kJobsToStayOut = 2;

bool is_of_network(const Blame& blame) {
  return blame.kind == SlowLink::kKind || !blame.part.peer_host.empty();
}

bool ends_a_job(const Blame& blame) { return blame.kind == Crash::kKind || blame.kind == Hang::kKind; }

// Two `watch`es may both have counted some time, as while shards are changed. It then counts for the first.
std::map<Account, double> shares_that_count(const Ledger& ledger) {
  std::map<Account, double> shares;
  const Account* before = nullptr;
  Nanos counted_until = 0;
  for (const auto& [account, judged] : ledger.judged) {
    if (!before || before->job != account.job || before->gpus != account.gpus) counted_until = 0;
    before = &account;
    const Period own{std::max(account.counted_from, ledger.period.start), judged.until};
    if (own.length() > 0 && counted_until > own.start)
      shares[account] = static_cast<double>(std::max<Nanos>(own.end - counted_until, 0)) /
                        static_cast<double>(own.length());
    counted_until = std::max(counted_until, judged.until);
  }
  return shares;
}

// What one job lost to one part.
struct Charge {
  JobName job;
  Blame blame;
  double lost = 0;
  std::vector<double> timeline{};
  Nanos last = 0;
  bool follows_the_job = false;
};

class Ranking {
 public:
  explicit Ranking(const Ledger& ledger) : ledger_(ledger) {
    const std::map<Account, double> shares = shares_that_count(ledger);
    const auto share_of = [&](const Account& account) {
      return shares.contains(account) ? shares.at(account) : 1;
    };
    for (const auto& [account, judged] : ledger.judged)
      if (judged.amount > 0) job_of(account).judged += share_of(account) * judged.amount;
    for (const Ledger::Lost& lost : ledger.lost) add(lost, share_of(lost.account));
    for (const Ledger::Clean& clean : ledger.clean) clean_[clean.host.machine].push_back(&clean);
  }

  FleetReport report(std::size_t most_out) && {
    FleetReport report{ledger_.period, ledger_.is_kept, ledger_.warnings};
    std::vector<Charge> charges;
    for (auto& [key, charge] : charges_) {
      RankedJob& job = jobs_.at(charge.job);
      job.losses.push_back({charge.blame, charge.lost});
      const double least =
          std::min(kLeastShareBlamed * job.judged, kLeastSecondsBlamed * static_cast<double>(job.gpus));
      if (charge.blame.is_against_part && (charge.lost >= least || ends_a_job(charge.blame)))
        charges.push_back(std::move(charge));
    }
    note_what_follows_its_job(charges);
    report.parts = parts_of(charges);
    report.hosts = hosts_of(charges, most_out);
    for (auto& [name, job] : jobs_) {
      std::ranges::stable_sort(job.losses, std::greater(), &RankedJob::Loss::lost);
      report.lost += job.lost;
      report.judged += job.judged;
      report.jobs.push_back(std::move(job));
    }
    std::ranges::stable_sort(report.jobs, std::greater(), &RankedJob::lost);
    report.slow_ports = slow_ports_in(ledger_, report.jobs);
    report.ports_compared = ledger_.paces_of;
    return report;
  }

 private:
  RankedJob& job_of(const Account& account) {
    RankedJob& job = jobs_.try_emplace(account.job, RankedJob{account.job}).first->second;
    job.gpus = std::max(job.gpus, account.gpus);
    return job;
  }

  // A host's ranks may take turns, and the one that was named first stands for them.
  void add(const Ledger::Lost& lost, double share) {
    Blame any_rank = lost.blame;
    any_rank.rank = -1;
    Charge& charge = charges_.try_emplace({lost.account.job, any_rank}, Charge{lost.account.job, lost.blame})
                         .first->second;
    const double total = share * std::reduce(lost.amounts.begin(), lost.amounts.end());
    charge.timeline.resize(lost.amounts.size());
    for (std::size_t at = 0; at < lost.amounts.size(); ++at) charge.timeline[at] += share * lost.amounts[at];
    charge.lost += total;
    charge.last = std::max(charge.last, lost.last);
    job_of(lost.account).lost += total;
  }

  // The same rank has the same finding on several hosts: in one job that has moved, or in most of a user's
  // jobs.
  void note_what_follows_its_job(std::vector<Charge>& charges) const {
    std::map<std::string_view, std::size_t> jobs_of_user;
    for (const auto& [job, ranked] : jobs_) ++jobs_of_user[job.user];
    std::map<std::tuple<std::string_view, std::string_view, int>, std::vector<Charge*>> alike;
    for (Charge& charge : charges)
      if (charge.blame.rank >= 0 && !is_of_network(charge.blame))
        alike[{charge.job.user, charge.blame.kind, charge.blame.rank}].push_back(&charge);
    for (const auto& [key, own] : alike) {
      std::map<std::string_view, std::set<std::string_view>> hosts_of_job;
      std::set<std::string_view> hosts;
      for (const Charge* charge : own) {
        hosts_of_job[charge->job.name].insert(charge->blame.part.host);
        hosts.insert(charge->blame.part.host);
      }
      const bool is_in_most = hosts.size() > 1 && 2 * hosts_of_job.size() > jobs_of_user[std::get<0>(key)];
      for (Charge* charge : own)
        charge->follows_the_job = is_in_most || hosts_of_job[charge->job.name].size() > 1;
    }
  }

  // Those that began on the host after that loss, and used what it was blamed for.
  std::set<JobName> clean_jobs_after(const Charge& charge, const std::string& host) const {
    std::set<JobName> jobs;
    if (!clean_.contains(host)) return jobs;
    const std::optional<Gpu>& gpu = charge.blame.part.gpu;
    for (const Ledger::Clean* clean : clean_.at(host))
      if (clean->since >= charge.last && (clean->host.uses_network || !is_of_network(charge.blame)) &&
          (!gpu || clean->host.gpus.empty() || clean->host.gpus.contains(gpu->index)))
        jobs.insert(clean->job);
    return jobs;
  }

  std::vector<RankedPart> parts_of(const std::vector<Charge>& charges) const {
    std::map<Part, std::vector<const Charge*>> by_part;
    for (const Charge& charge : charges) by_part[charge.blame.part].push_back(&charge);
    std::vector<RankedPart> parts;
    for (const auto& [part, own] : by_part) {
      RankedPart& ranked = parts.emplace_back(RankedPart{part});
      std::set<std::string_view> users;
      std::set<JobName> own_doing;
      for (const Charge* charge : own) {
        ranked.lost += charge->lost;
        ranked.kinds.insert(charge->blame.kind);
        ranked.jobs.insert(charge->job);
        if (charge->follows_the_job) continue;
        own_doing.insert(charge->job);
        users.insert(charge->job.user);
      }
      using enum RankedPart::Pattern;
      ranked.pattern = users.size() > 1        ? kJobsOfSeveralUsers
                       : own_doing.size() > 1  ? kJobsOfOneUser
                       : own_doing.size() == 1 ? kOneJob
                                               : kFollowsTheJob;
      const Charge& latest = *std::ranges::max(own, {}, &Charge::last);
      ranked.last_blamed = latest.last;
      ranked.clean_jobs_since = clean_jobs_after(latest, part.host).size();
    }
    std::ranges::stable_sort(parts, std::greater(), &RankedPart::lost);
    return parts;
  }

  HostRecord record_of(const std::string& host, const std::vector<const Charge*>& charges) const {
    HostRecord record{host};
    for (const Charge* charge : charges) {
      record.lost += charge->lost;
      record.timeline.resize(charge->timeline.size());
      std::ranges::transform(charge->timeline, record.timeline, record.timeline.begin(), std::plus());
    }
    const Charge& latest = *std::ranges::max(charges, {}, &Charge::last);
    record.last_blamed = latest.last;
    record.clean_jobs_since = clean_jobs_after(latest, host).size();
    return record;
  }

  // A fault that comes and goes counts for all its jobs, unless a job has been clean since the last of them.
  std::set<JobName> jobs_that_blame(const std::string& host,
                                    const std::vector<const Charge*>& charges) const {
    std::set<JobName> jobs;
    bool is_cleared = true;
    for (const Charge* charge : charges) {
      if (charge->follows_the_job) continue;
      jobs.insert(charge->job);
      is_cleared &= !clean_jobs_after(*charge, host).empty();
    }
    return is_cleared ? std::set<JobName>() : jobs;
  }

  // A link counts against a host only if that has other slow links too, or a fault of its own, and the far
  // end has not.
  std::vector<HostRecord> hosts_of(const std::vector<Charge>& charges, std::size_t most_out) const {
    std::map<std::string, std::vector<const Charge*>> by_host;
    std::map<std::string_view, std::set<std::string_view>> far_ends;
    for (const Charge& charge : charges) {
      const Part& part = charge.blame.part;
      if (part.host.empty()) continue;
      by_host[part.host].push_back(&charge);
      if (is_of_network(charge.blame)) far_ends[part.host].insert(part.peer_host);
      if (part.peer_host.empty() || part.peer_host == part.host) continue;
      by_host[part.peer_host].push_back(&charge);
      far_ends[part.peer_host].insert(part.host);
    }
    std::vector<HostRecord> hosts;
    for (auto& [host, own] : by_host) {
      HostRecord& record = hosts.emplace_back(record_of(host, own));
      std::erase_if(own, [&](const Charge* charge) {
        const Part& part = charge->blame.part;
        const std::string& other = part.host == record.host ? part.peer_host : part.host;
        return !part.peer_host.empty() && (far_ends[record.host].size() < 2 || far_ends[other].size() > 1);
      });
      record.blamed_in = jobs_that_blame(host, own);
    }
    std::ranges::stable_sort(hosts, std::greater(), &HostRecord::lost);
    std::size_t out = 0;
    for (HostRecord& record : hosts)
      if (record.blamed_in.size() >= kJobsToStayOut)
        record.state = ++out <= most_out ? HostRecord::State::kStaysOut : HostRecord::State::kOverLimit;
    return hosts;
  }

  const Ledger& ledger_;
  std::map<JobName, RankedJob> jobs_;
  std::map<std::pair<JobName, Blame>, Charge> charges_;
  std::map<std::string, std::vector<const Ledger::Clean*>> clean_;  // by host
};

}  // namespace

FleetReport rank_fleet(const Ledger& ledger, std::size_t most_out) {
  return Ranking(ledger).report(most_out);
}

std::string short_host_name(const std::string& host) {
  const bool is_address = host.find_first_not_of("0123456789.") == std::string::npos;
  return is_address ? host : host.substr(0, host.find('.'));
}

void keep_to_host(const std::string& host, Nanos repaired, FleetReport& report) {
  const auto is_it = [wanted = lower_case(short_host_name(host))](const std::string& other) {
    return lower_case(short_host_name(other)) == wanted;
  };
  const auto is_elsewhere = [&](const Part& part) { return !is_it(part.host) && !is_it(part.peer_host); };
  report.is_of_one_host = true;
  std::erase_if(report.parts, [&](const RankedPart& one) { return is_elsewhere(one.part); });
  std::erase_if(report.slow_ports, [&](const SlowPort& one) { return !is_it(one.host); });
  std::erase_if(report.jobs, [&](const RankedJob& job) {
    return std::ranges::all_of(job.losses,
                               [&](const RankedJob::Loss& loss) { return is_elsewhere(loss.blame.part); });
  });
  std::erase_if(report.hosts, [&](const HostRecord& one) { return !is_it(one.host); });
  report.hosts.resize(1, {host});
  HostRecord& record = report.hosts.front();
  if (record.state != HostRecord::State::kClear && record.last_blamed <= repaired)
    record.state = HostRecord::State::kRepaired;
}

}  // namespace ringside::analysis
