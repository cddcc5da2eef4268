#include "analysis/ledger/ranking.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

JobReport report_of(Job job) {
  std::deque<Job> jobs;
  jobs.push_back(std::move(job));
  return make_report(jobs).jobs.front();
}

// Job N runs in minute N, on one GPU.
class PretendLedger {
 public:
  PretendLedger& lose(int job, const std::string& user, Part part, int rank = -1, double lost = 30) {
    const char* kind = part.peer_host.empty() ? "late_rank" : "slow_link";
    ledger.lost.push_back(
        {judge(job, user), {kind, std::move(part), rank, true}, {lost}, (job + 1) * kMinute});
    return *this;
  }
  PretendLedger& run_clean(int job, UsedHost host) {
    ledger.clean.push_back({judge(job, "carol").job, std::move(host), job * kMinute});
    return *this;
  }
  std::vector<std::string> hosts_out() const {
    std::vector<std::string> hosts;
    for (const HostRecord& record : rank_fleet(ledger, SIZE_MAX).hosts)
      if (record.state == HostRecord::State::kStaysOut) hosts.push_back(record.host);
    return hosts;
  }

  static constexpr Nanos kMinute = 60 * kSecond;
  Ledger ledger{{0, 100 * kMinute}};

 private:
  Account judge(int job, const std::string& user) {
    Account account{{std::to_string(job), user}, 1, job * kMinute};
    ledger.judged[account] = {60, (job + 1) * kMinute};
    return account;
  }
};

using Hosts = std::vector<std::string>;

}  // namespace

TEST_CASE("stretches that adjoin add up to the job's loss, wherever they are cut", "[ledger]") {
  const JobReport job =
      report_of(PretendJob(4).run(40).run(40, {.gpu_delays = {{1, kPretendCompute}}}).run(40).take_job());
  const Period whole = job.coverage.period;
  for (const Nanos parts : {1, 2, 7}) {
    double lost = 0, judged = 0;
    for (Nanos part = 0; part < parts; ++part) {
      const auto losses = losses_in({whole.start + part * whole.length() / parts,
                                     whole.start + (part + 1) * whole.length() / parts},
                                    job)
                              .value_or(Losses());
      judged += losses.judged;
      for (const Losses::Loss& loss : losses.losses) lost += loss.lost;
      CHECK(losses.clean_hosts.empty());
    }
    CHECK(lost == Approx(4 * 40 * 0.002).epsilon(0.05));
    CHECK(judged == Approx(4e-9 * static_cast<double>(whole.length())));
  }
  CHECK(!losses_in({whole.end, kForever}, job));
}

TEST_CASE("a host is clean only where its fault would have shown", "[ledger]") {
  const auto clean_after = [](int steps) {
    return losses_in(kAlways, report_of(PretendJob(4).run(steps).take_job()))
        .value_or(Losses())
        .clean_hosts.size();
  };
  CHECK(clean_after(40) == 4);
  CHECK(clean_after(2) == 0);
}

TEST_CASE("what a program does is not held against its host", "[ledger]") {
  const auto is_held = [](decltype(Finding::details) details,
                          std::optional<std::pair<ProbeKind, Measure>> reason = {}) {
    Finding finding{.rank = {1, true, "a"}, .period = {0, 60 * kSecond}, .details = std::move(details)};
    if (reason)
      finding.because = {{reason->first, 1, "a", Against::kPeers, 1, 1, Difference{reason->second}}};
    return blame_of(finding).is_against_part;
  };
  CHECK(is_held(LateRank{}));
  CHECK(!is_held(LateRank{}, {{ProbeKind::kGc, Measure::kGc}}));
  CHECK(is_held(Stall{.unlisted = 5}));
  CHECK(!is_held(Stall{.unlisted = 2}));
  CHECK(!is_held(Stall{.unlisted = 5, .recurs_with_steps = true}));
  CHECK(!is_held(Crash{Crash::How::kException}));
  CHECK(is_held(Crash{Crash::How::kException}, {{ProbeKind::kGpu, Measure::kGpuFaults}}));
  CHECK(!is_held(Hang{Hang::Cause::kNeverCalled}));
  CHECK(is_held(Hang{Hang::Cause::kGpuStuck}));
  CHECK(!is_held(Mismatch{}));
}

TEST_CASE("a job that is slow wherever it runs keeps no host out", "[ledger]") {
  PretendLedger fleet;
  fleet.lose(1, "alice", {"a"}, 0).lose(2, "alice", {"a"}, 0);
  CHECK(fleet.hosts_out() == Hosts{"a"});
  fleet.lose(3, "alice", {"b"}, 0);
  CHECK(fleet.hosts_out().empty());
  CHECK(rank_fleet(fleet.ledger, 0).parts.front().pattern == RankedPart::Pattern::kFollowsTheJob);
  fleet.lose(4, "bob", {"b"}, 3).lose(5, "dave", {"b"}, 0);
  CHECK(fleet.hosts_out() == Hosts{"b"});
}

TEST_CASE("of slow links, only the end that they share stays out", "[ledger]") {
  PretendLedger fleet;
  fleet.lose(1, "alice", {"a", "b"}).lose(2, "bob", {"a", "b"});
  CHECK(fleet.hosts_out().empty());
  fleet.lose(3, "bob", {"b", "c"});
  CHECK(fleet.hosts_out() == Hosts{"b"});
  fleet.run_clean(4, {.machine = "b", .uses_network = false});
  CHECK(fleet.hosts_out() == Hosts{"b"});
  fleet.run_clean(5, {.machine = "b", .uses_network = true});
  CHECK(fleet.hosts_out().empty());
}

TEST_CASE("a GPU is cleared only by a later job that uses it", "[ledger]") {
  const Part gpu{.host = "a", .gpu = Gpu{"GPU-1", 1, ""}};
  PretendLedger fleet;
  fleet.lose(1, "alice", gpu).run_clean(2, {.machine = "a", .gpus = {1}}).lose(3, "bob", gpu);
  CHECK(fleet.run_clean(4, {.machine = "a", .gpus = {0, 2}}).hosts_out() == Hosts{"a"});
  CHECK(fleet.run_clean(5, {.machine = "a", .gpus = {0, 1}}).hosts_out().empty());
}

TEST_CASE("a moment's loss blames nobody", "[ledger]") {
  CHECK(PretendLedger().lose(1, "alice", {"a"}, 0, 0.3).lose(2, "bob", {"a"}).hosts_out().empty());
}

TEST_CASE("time that two watches have both counted counts once", "[ledger]") {
  Ledger ledger{{0, 1000 * kSecond}};
  for (const auto& [from, until] :
       {std::pair(100, 200), std::pair(150, 300), std::pair(160, 170), std::pair(400, 500)}) {
    const Account account{{"job", "alice"}, 1, from * kSecond};
    ledger.judged[account] = {static_cast<double>(until - from), until * kSecond};
    ledger.lost.push_back({account, {"stall", {}, -1, false}, {(until - from) / 10.0}, until * kSecond});
  }
  const FleetReport report = rank_fleet(ledger, 0);
  CHECK(report.judged == Approx(300));
  CHECK(report.lost == Approx(30));
}
