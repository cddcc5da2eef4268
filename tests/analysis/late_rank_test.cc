#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("ranks that arrive together give no finding and no doubt", "[late_rank]") {
  const Verdict verdict = judge(PretendJob(4).run(20).take_job());
  CHECK(verdict.findings.empty());
  CHECK(verdict.doubts.empty());
}

TEST_CASE("a late rank is named, with its cost and its late part", "[late_rank]") {
  const bool on_gpu = GENERATE(true, false);
  const Source source = GENERATE(Source::kGpu, Source::kProxy);
  const std::map<int, Nanos> delays{{2, kMillisecond}};
  const Collective late = on_gpu ? Collective{.gpu_delays = delays} : Collective{.host_delays = delays};
  const Verdict verdict = judge(PretendJob(4, source).run(20, late).take_job());

  const auto& details = only_finding<LateRank>(verdict);
  CHECK(details.part == (on_gpu ? LateRank::Part::kGpu : LateRank::Part::kHost));
  CHECK(details.arrivals.function == "AllReduce");
  CHECK(details.arrivals.typical_late_ns == Approx(1e6));
  CHECK(details.arrivals.late == details.arrivals.all);
  const Finding& finding = verdict.findings.front();
  CHECK(finding.rank.host == "gpu-2");
  CHECK(finding.suspects == std::vector{2});
  CHECK(finding.cost_share == Approx(1 / 3.17).epsilon(0.02));
}

TEST_CASE("a rank that is a little late beside a slow one of its host is not named with it", "[late_rank]") {
  const auto suspects_with = [](Nanos delay_of_neighbour) {
    std::vector<Capture> captures =
        PretendJob(6)
            .run(60, {.gpu_delays = {{2, 20 * kMillisecond}, {3, delay_of_neighbour}}})
            .take_captures();
    captures[3].host = captures[2].host;
    const Verdict verdict = judge(assemble_jobs(std::move(captures)).front());
    only_finding<LateRank>(verdict);
    return verdict.findings.front().suspects;
  };
  CHECK(suspects_with(15 * kMillisecond) == std::vector{2, 3});
  CHECK(suspects_with(2 * kMillisecond) == std::vector{2});
}

TEST_CASE("graph replays do not show which part was late", "[late_rank]") {
  const Collective replay{.gpu_delays = {{1, kMillisecond}},
                          .alter = [](int, Event& task) { task.flags |= flag::kGraph; }};
  const Verdict verdict = judge(PretendJob(4).run(20, replay).take_job());
  CHECK(only_finding<LateRank>(verdict).part == LateRank::Part::kUnknown);
}

TEST_CASE("lateness that costs little is only a doubt", "[late_rank]") {
  const Verdict verdict = judge(PretendJob(4).run(40, {.gpu_delays = {{3, 140 * kMicrosecond}}}).take_job());
  CHECK(verdict.findings.empty());
  const auto* doubt = doubt_in<doubt::SmallLateness>(verdict);
  REQUIRE(doubt);
  CHECK(doubt->rank.number == 3);
  CHECK(doubt->cost_share == Approx(0.06).margin(0.005));
}

TEST_CASE("one stop of a second is a stall, however long the run", "[stall]") {
  const int steps = GENERATE(10, 3000);
  const Verdict verdict =
      judge(PretendJob(4).run(steps).run(1, {.host_delays = {{1, kSecond}}}).run(steps).take_job());
  CHECK(only_finding<Stall>(verdict).stops.size() == 1);
  CHECK(verdict.findings.front().suspects == std::vector{1});
  CHECK(verdict.findings.front().cost_ns == Approx(1e9).epsilon(0.01));
  CHECK(verdict.findings.front().cost.is_measured);
}

TEST_CASE("one shorter delay is only a doubt", "[stall]") {
  const Verdict verdict =
      judge(PretendJob(4).run(10).run(1, {.host_delays = {{1, kSecond / 2}}}).run(10).take_job());
  CHECK(verdict.findings.empty());
  const auto* doubt = doubt_in<doubt::SingleDelay>(verdict);
  REQUIRE(doubt);
  CHECK(doubt->rank.number == 1);
  CHECK(doubt->late_ns == Approx(5e8));
}

TEST_CASE("a slow loader that shows whole after each wait for the GPU is no stall", "[late_rank]") {
  const auto late_by = [](Nanos delay) {
    const Nanos work = 500 * kMillisecond;
    return Collective{.host_delays = {{2, delay}},
                      .gpu_delays = {{0, work}, {1, work}, {2, work}, {3, work}}};
  };
  PretendJob pretend(4);
  for (int turn = 0; turn < 4; ++turn)
    pretend.run(9, late_by(50 * kMillisecond)).run(1, late_by(540 * kMillisecond));
  const Verdict verdict = judge(pretend.take_job());
  only_finding<LateRank>(verdict);
  CHECK(verdict.findings.front().cost_share == Approx(99 / 601.0).margin(0.01));
}

TEST_CASE("stops that come every so many steps are said to", "[stall]") {
  const auto recurs = [](const std::vector<int>& steps_between) {
    PretendJob pretend(4);
    for (const int steps : steps_between) pretend.run(steps).run(1, {.host_delays = {{0, 2 * kSecond}}});
    return only_finding<Stall>(judge(pretend.run(10).take_job())).recurs_with_steps;
  };
  CHECK(recurs({50, 50, 50}));
  CHECK_FALSE(recurs({50, 37, 61}));
}

TEST_CASE("two stops before a barrier are a checkpoint", "[stall]") {
  PretendJob pretend(4);
  const Collective barrier{.function = Name::kAllGather, .host_delays = {{0, 2 * kSecond}}};
  pretend.run(1, {.function = Name::kAllGather}).run(50).run(1, barrier).run(50).run(1, barrier).run(10);
  CHECK(only_finding<Stall>(judge(pretend.take_job())).recurs_with_steps);
}

TEST_CASE("too few arrivals name nobody and clear nobody", "[late_rank]") {
  const Verdict verdict = judge(PretendJob(4).run(4, {.gpu_delays = {{2, kMillisecond}}}).take_job());
  CHECK(verdict.findings.empty());
  REQUIRE(doubt_in<doubt::TooFewArrivals>(verdict));
  CHECK(doubt_in<doubt::TooFewArrivals>(verdict)->ranks == std::vector{0, 1, 2, 3});
}

TEST_CASE("GPU timing is advised only to a job that did not have it", "[late_rank]") {
  const auto had_gpu_timing = [](Source source, Flags flags) {
    const Collective collective{.alter = [flags](int /*rank*/, Event& task) { task.flags = flags; }};
    const Verdict verdict = judge(PretendJob(4, source).run(4, collective).take_job());
    REQUIRE(doubt_in<doubt::TooFewArrivals>(verdict));
    return doubt_in<doubt::TooFewArrivals>(verdict)->had_gpu_timing;
  };
  CHECK(had_gpu_timing(Source::kGpu, 0));
  CHECK(had_gpu_timing(Source::kProxy, flag::kBadGpuStamps));
  CHECK(!had_gpu_timing(Source::kProxy, 0));
}

TEST_CASE("each of two episodes has its own time and cost, though one rank's records begin late",
          "[late_rank]") {
  const auto run_with_episode = [](PretendJob& pretend, int rank) {
    return pretend.run(200).run(40, {.gpu_delays = {{rank, kMillisecond}}}).run(360).take_captures();
  };
  PretendJob pretend(4);
  std::vector<Capture> captures = run_with_episode(pretend, 0);
  captures.pop_back();
  std::ranges::move(run_with_episode(pretend, 3), std::back_inserter(captures));
  Job job;
  job.append(std::move(captures));
  std::vector<int> named;
  for (const Finding& finding : judge(job).findings) {
    named.push_back(finding.rank.number);
    CHECK(finding.cost_ns == Approx(40e6).epsilon(0.05));
    CHECK(finding.period.length() == Approx(40 * 3.17e6).epsilon(0.05));
  }
  CHECK_THAT(named, Catch::UnorderedEquals(std::vector{0, 3}));
}

TEST_CASE("a few long delays are a stall, and not a late rank", "[stall]") {
  PretendJob pretend(4);
  for (const Nanos delay : {kSecond, 2 * kSecond, 3 * kSecond})
    pretend.run(10).run(1, {.host_delays = {{1, delay}}});
  const Verdict verdict = judge(pretend.run(10).take_job());
  const auto& stall = only_finding<Stall>(verdict);
  CHECK(verdict.findings.front().suspects == std::vector{1});
  CHECK(verdict.findings.front().cost_ns == Approx(6e9));
  CHECK(stall.stops.at(1).before.seq == 21);
  CHECK(stall.grows);
  CHECK_FALSE(stall.every_ns);
}

TEST_CASE("pauses that go from rank to rank are a moving straggler", "[moving_straggler]") {
  PretendJob pretend(8);
  for (int step = 0; step < 16; ++step)
    pretend.run(1, {.host_delays = {{step % 8, 20 * kMillisecond}}}).run(9);
  const Verdict verdict = judge(pretend.take_job());
  CHECK(only_finding<MovingStraggler>(verdict).is_sharp);
  CHECK(verdict.findings.front().cost_share == Approx(20 / 41.7).margin(0.03));
}
