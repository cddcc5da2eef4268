#include "analysis/explain/explain.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

// Gives each rank the readings that `of_rank` makes of a second of its run, for every second.
Verdict explained(PretendJob& pretend,
                  const std::function<std::vector<Reading>(int rank, Nanos second)>& of_rank) {
  Job job = pretend.take_job();
  for (Process& process : job.processes) {
    const Period run = process.traced.front();
    for (Nanos start = run.start; start < run.end; start += kSecond) {
      std::vector<Reading> readings = of_rank(process.identity().rank, (start - run.start) / kSecond);
      readings.push_back({.measure = Measure::kCores, .amount = 8});
      for (const char* probe : {"nic", "gpu"}) readings.push_back({Measure::kProbed, probe});
      for (Reading& reading : readings)
        std::tie(reading.start, reading.end) = std::pair(start, start + kSecond);
      process.add_readings(std::move(readings));
    }
  }
  Verdict verdict = judge(job);
  explain(job, verdict);
  REQUIRE(verdict.findings.size() == 1);
  return verdict;
}

Reading sum_of(Measure measure, const char* name, Nanos amount, std::uint32_t count = 100) {
  return {.measure = measure, .name = name, .amount = static_cast<std::uint64_t>(amount), .count = count};
}

std::vector<std::string> names_of_reasons(const Verdict& verdict) {
  std::vector<std::string> names;
  for (const Reason& reason : verdict.findings.front().because)
    names.push_back(std::visit(
        []<typename Details>(const Details& details) {
          if constexpr (requires { details.name; })
            return details.name;
          else
            return std::string();
        },
        reason.details));
  return names;
}

using Names = std::vector<std::string>;

}  // namespace

TEST_CASE("a reason is a difference that explains enough, and the inner range comes first", "[reasons]") {
  PretendJob pretend(4);
  pretend.run(300, {.host_delays = {{2, 3 * kMillisecond}}});
  const Verdict verdict = explained(pretend, [](int rank, Nanos /*second*/) {
    const Nanos extra = rank == 2 ? 500 * kMillisecond : 0;
    return std::vector{sum_of(Measure::kRange, "step", kSecond),
                       sum_of(Measure::kRange, "batch", 300 * kMillisecond + extra),
                       sum_of(Measure::kRange, "decode", kMillisecond + extra),
                       sum_of(Measure::kRange, "log", extra / 50),
                       sum_of(Measure::kRange, "wait", 600 * kMillisecond - extra)};
  });
  CHECK(names_of_reasons(verdict) == Names{"decode", "batch"});
  CHECK(verdict.findings.front().because.front().explains.value_or(0) == Approx(0.9).margin(0.1));
}

TEST_CASE("what set a rank apart before its episode too is no reason", "[reasons]") {
  PretendJob pretend(4);
  pretend.run(4000).run(400, {.host_delays = {{2, 3 * kMillisecond}}});
  const Nanos began = (PretendJob(4).run(4000).now() - PretendJob(4).now()) / kSecond;
  const Verdict verdict = explained(pretend, [began](int rank, Nanos second) {
    if (rank != 2) return std::vector<Reading>();
    return std::vector{sum_of(Measure::kRange, "always", 400 * kMillisecond),
                       sum_of(Measure::kRange, "new", second >= began ? 500 * kMillisecond : 0)};
  });
  CHECK(names_of_reasons(verdict) == Names{"new"});
}

TEST_CASE("no host's retransmits are the reason for a rank's own work", "[reasons]") {
  const int lossy = GENERATE(1, 2);
  PretendJob pretend(4);
  pretend.run(300, {.host_delays = {{2, 5 * kMillisecond}}});
  const Verdict verdict = explained(pretend, [lossy](int rank, Nanos /*second*/) {
    return std::vector{Reading{Measure::kProbed, "retransmits"},
                       sum_of(Measure::kRetransmits, "10.0.0.1", rank == lossy ? 500 : 0)};
  });
  CHECK(verdict.findings.front().because.empty());
}

TEST_CASE("a starved proxy leaves another rank's finding alone", "[reasons]") {
  const Collective faults{.gpu_delays = {{0, kMillisecond}},
                          .link_slowdowns = {{0, 40}, {1, 40}, {2, 40}, {3, 40}}};
  Job job = PretendJob(4).run(200, faults).take_job();
  for (Process& process : job.processes) {
    const Period run = process.traced.front();
    Reading waits = sum_of(Measure::kCoreWait, "proxy",
                           process.identity().rank == 2 ? run.length() * 9 / 10 : kMillisecond);
    std::tie(waits.start, waits.end) = std::pair(run.start, run.end);
    process.add_readings({waits});
  }
  std::vector<int> named;
  for (const Finding& finding : judge(job).findings) named.push_back(finding.rank.number);
  CHECK(named == std::vector{2, 0});
}

TEST_CASE("a slow link is a starved rank only if its proxy waits long for each turn", "[reasons]") {
  const std::uint32_t turns = GENERATE(300, 100'000);
  PretendJob pretend(4);
  pretend.run(300, {.link_slowdowns = {{1, 10}}});
  const Verdict verdict = explained(pretend, [turns](int rank, Nanos /*second*/) {
    return std::vector{rank == 2 ? sum_of(Measure::kCoreWait, "proxy", 900 * kMillisecond, turns)
                                 : sum_of(Measure::kCoreWait, "proxy", 100 * kMillisecond, 20'000)};
  });
  const Finding& finding = verdict.findings.front();
  CHECK(finding.kind() == (turns == 300 ? "late_rank" : "slow_link"));
  CHECK(finding.suspects == (turns == 300 ? std::vector{2} : std::vector{1, 2}));
}

TEST_CASE("a proxy that lacks a core for a moment is no finding, however short the run", "[reasons]") {
  const Nanos starved_for = GENERATE(300 * kMillisecond, 600 * kMillisecond);
  const Collective slow_everywhere{.link_slowdowns = {{0, 40}, {1, 40}, {2, 40}, {3, 40}}};
  Job job = PretendJob(4)
                .run(100)
                .run(static_cast<int>(starved_for / (8 * kMillisecond)), slow_everywhere)
                .take_job();
  for (Process& process : job.processes) {
    Reading waits = process.identity().rank == 2 ? sum_of(Measure::kCoreWait, "proxy", starved_for * 9 / 10)
                                                 : sum_of(Measure::kCoreWait, "proxy", kMillisecond);
    waits.start = process.traced.front().end - starved_for;
    waits.end = waits.start + starved_for;
    process.add_readings({waits});
  }
  CHECK(judge(job).findings.size() == (starved_for > 500 * kMillisecond ? 1 : 0));
}

TEST_CASE("errors that all hosts have, or a few, are no reason for a slow link", "[reasons]") {
  PretendJob pretend(4);
  pretend.run(300, {.link_slowdowns = {{1, 10}}});
  const Verdict verdict = explained(pretend, [](int rank, Nanos /*second*/) {
    return std::vector{sum_of(Measure::kNicErrors, "congestion", 1000 + 100 * rank),
                       sum_of(Measure::kNicErrors, "few", rank == 1),
                       sum_of(Measure::kNicErrors, "elsewhere", rank == 3 ? 1000 : 0),
                       sum_of(Measure::kNicErrors, "symbols", rank == 2 ? 1000 : 0),
                       sum_of(Measure::kPcieRate, "narrow", rank == 1 ? 128'000 : 512'000)};
  });
  CHECK(names_of_reasons(verdict) == Names{"narrow", "symbols"});
}

TEST_CASE("a setting is a reason only where most peers agree on another", "[reasons]") {
  Job job = PretendJob(4).run(50, {.host_delays = {{2, 3 * kMillisecond}}}).take_job();
  for (Process& process : job.processes) {
    const int rank = process.identity().rank;
    process.environment = "kernel=6.8\nNCCL_OWN=" + std::to_string(rank) +
                          (rank == 2 ? "\nNCCL_ADDED=1\n" : "\nNCCL_LACKED=1\n") +
                          (rank == 0 ? "NCCL_OF_PEER=1\n" : "");
  }
  Verdict verdict = judge(job);
  explain(job, verdict);
  REQUIRE(verdict.findings.size() == 1);
  CHECK(names_of_reasons(verdict) == Names{"NCCL_ADDED", "NCCL_LACKED"});
}
