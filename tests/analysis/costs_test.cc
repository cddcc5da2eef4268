// Each job is run with its fault and without, and the stated cost is held against the difference.
#include <random>

#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

constexpr int kSteps = 40;

struct Run {
  Verdict verdict;
  double step_ns;
};

// Four buckets in a step, of which the last three overlap the one before. Transfers vary a little.
Run train(const Collective& fault, int first_faulty_step = 0) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run is to be the same
  PretendJob pretend(4);
  const Nanos began = pretend.now();
  for (int step = 0; step < kSteps; ++step) {
    for (int bucket = 0; bucket < 4; ++bucket) {
      Collective collective = step >= first_faulty_step ? fault : Collective();
      const int usual = 1 + static_cast<int>(random() % 2);
      for (int sender = 0; sender < 4; ++sender) collective.link_slowdowns[sender] += usual;
      collective.is_overlapped = bucket > 0;
      collective.alter = [bucket](int /*rank*/, Event& task) { task.bytes += 4UL * bucket; };
      pretend.run(1, collective);
    }
  }
  const auto step_ns = static_cast<double>(pretend.now() - began) / kSteps;
  return {judge(pretend.take_job()), step_ns};
}

double true_cost(const Run& run) { return 1 - train({}).step_ns / run.step_ns; }

}  // namespace

TEST_CASE("a delay that shows again at each overlapped collective costs its time once", "[costs]") {
  const Collective fault = GENERATE(Collective{.host_delays = {{2, kMillisecond}}},
                                    Collective{.host_delays = {{2, 5 * kMillisecond}}});
  const Run run = train(fault);
  CHECK(only_finding<LateRank>(run.verdict).part == LateRank::Part::kHost);
  const Finding& finding = run.verdict.findings.front();
  CHECK(finding.suspects == std::vector{2});
  CHECK(finding.cost_share == Approx(true_cost(run)).epsilon(0.05));
  CHECK_FALSE(finding.cost.is_measured);
  CHECK(finding.cost.least_share < true_cost(run));
  CHECK(finding.cost.most_share > true_cost(run));
}

TEST_CASE("a slow GPU costs its time also where its peers' work is hidden", "[costs]") {
  const Run run = train({.gpu_delays = {{1, GENERATE(kMillisecond / 2, 2 * kMillisecond)}}});
  CHECK(only_finding<LateRank>(run.verdict).part == LateRank::Part::kGpu);
  CHECK(run.verdict.findings.front().cost_share == Approx(true_cost(run)).epsilon(0.1));
}

TEST_CASE("a steady wait for a late rank is not taken for overlapped work", "[costs]") {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run is to be the same
  // Its end is noted with a jitter, so the next arrival keeps a steadier distance from its arrival.
  const Collective awaited{.function = Name::kAllGather,
                           .host_delays = {{2, 20 * kMillisecond}},
                           .alter = [&](int /*rank*/, Event& task) {
                             task.end -= static_cast<Nanos>(random() % (100 * kMicrosecond));
                           }};
  PretendJob pretend(4);
  for (int step = 0; step < kSteps; ++step) pretend.run(1, awaited).run(1);
  const Verdict verdict = judge(pretend.take_job());
  only_finding<LateRank>(verdict);
  CHECK(verdict.findings.front().cost_share == Approx(20 / 24.34).margin(0.02));
}

TEST_CASE("another rank's lost stamps take nothing from a cost", "[costs]") {
  const Source left = GENERATE(Source::kProxy, Source::kEnqueueOnly);
  const auto lose_some = [left](int rank, Event& task) {
    if (rank != 0 || task.seq % 3 != 0) return;
    task.source = left;
    task.flags |= flag::kBadGpuStamps;
    task.task_facts.data_ready = 0;
    task.start = task.origin;
    if (left == Source::kEnqueueOnly) task.end = task.origin;
  };
  const Verdict verdict =
      judge(PretendJob(4).run(60, {.gpu_delays = {{2, kMillisecond}}, .alter = lose_some}).take_job());
  only_finding<LateRank>(verdict);
  CHECK(verdict.findings.front().cost_ns / static_cast<double>(verdict.findings.front().period.length()) ==
        Approx(1 / 3.17).epsilon(0.1));
}

TEST_CASE("a slow link costs only what computing does not hide", "[costs]") {
  const Run run = train({.link_slowdowns = {{1, 9}}});
  only_finding<SlowLink>(run.verdict);
  CHECK(run.verdict.findings.front().cost_share == Approx(true_cost(run)).epsilon(0.15));
}

TEST_CASE("little work can hide between two calls that the host makes at once", "[costs]") {
  const auto train_with = [](int slowdown) {
    const auto called_after = [](Nanos launching, std::uint64_t bytes) {
      return [=](int /*rank*/, Event& task) {
        task.origin += launching;
        task.bytes += bytes;
      };
    };
    const std::map<int, Nanos> no_work{
        {0, -kPretendCompute}, {1, -kPretendCompute}, {2, -kPretendCompute}, {3, -kPretendCompute}};
    PretendJob pretend(4);
    const Nanos began = pretend.now();
    for (int step = 0; step < kSteps; ++step)
      pretend.run(1)
          .run(1, {.link_slowdowns = {{1, slowdown}},
                   .alter = called_after(100 * kMicrosecond, 4),
                   .is_overlapped = true})
          .run(1,
               {.gpu_delays = no_work, .alter = called_after(101 * kMicrosecond, 8), .is_overlapped = true});
    const auto time = static_cast<double>(pretend.now() - began);
    return Run{judge(pretend.take_job()), time / kSteps};
  };
  const Run slow = train_with(40);
  only_finding<SlowLink>(slow.verdict);
  CHECK(slow.verdict.findings.front().cost_share ==
        Approx(1 - train_with(1).step_ns / slow.step_ns).epsilon(0.1));
}

TEST_CASE("uneven batches keep their own cost beside a slow GPU", "[costs][moving_straggler]") {
  std::mt19937 random(GENERATE(1, 2, 3));
  PretendJob pretend(4);
  for (int step = 0; step < 300; ++step) {
    Collective collective;
    for (int rank = 0; rank < 4; ++rank) {
      const auto work = static_cast<Nanos>(140 + random() % 121) * kMillisecond;
      collective.gpu_delays[rank] = rank == 1 ? work * 3 / 2 : work;
    }
    pretend.run(1, collective);
  }
  const Verdict verdict = judge(pretend.take_job());
  REQUIRE(verdict.findings.size() == 2);
  // A step takes 202 ms, 238 with uneven batches, 302 with the slow GPU, and 304 with both.
  CHECK(verdict.findings[0].suspects == std::vector{1});
  CHECK(verdict.findings[0].cost_share == Approx((100 + 66) / 2.0 / 304).margin(0.03));
  CHECK(verdict.findings[1].kind() == "moving_straggler");
  CHECK(verdict.findings[1].cost_share == Approx((36 + 2) / 2.0 / 304).margin(0.03));
}

TEST_CASE("hosts that vary are a moving straggler if it is by their batches or their loaders",
          "[costs][moving_straggler]") {
  enum class Varies { kEachCall, kEachStep, kFirstCall };
  const unsigned seed = GENERATE(1, 2, 3);
  const auto findings_if = [seed](Varies varies) {
    std::mt19937 random(seed);
    PretendJob pretend(4);
    for (int step = 0; step < kSteps; ++step) {
      std::array<Nanos, 4> draws{};
      for (int call = 0; call < 12; ++call) {
        Collective collective;
        for (int rank = 0; rank < 4; ++rank) {
          if (varies == Varies::kEachCall || call == 0)
            draws.at(rank) = static_cast<Nanos>(random() % 12) * kMillisecond;
          const Nanos by_loader = 20 * kMillisecond + (call == 0 ? 16 * draws.at(rank) : 0);
          collective.host_delays[rank] = varies == Varies::kFirstCall
                                             ? by_loader
                                             : (14 * kMillisecond + draws.at(rank)) * (1 + call % 2 * 2) / 2;
        }
        collective.alter = [call](int /*rank*/, Event& task) { task.bytes += 4UL * call; };
        pretend.run(1, collective);
      }
    }
    return transformed(judge(pretend.take_job()).findings,
                       [](const Finding& one) { return std::string(one.kind()); });
  };
  const std::vector<std::string> moving{"moving_straggler"};
  CHECK(findings_if(Varies::kEachCall).empty());
  CHECK(findings_if(Varies::kEachStep) == moving);
  CHECK(findings_if(Varies::kFirstCall) == moving);
}

TEST_CASE("a GPU that was always slow has no episode amid uneven batches", "[costs][late_rank]") {
  std::mt19937 random(GENERATE(range(1, 21)));
  PretendJob pretend(4);
  for (int step = 0; step < 50; ++step) {
    Collective collective;
    for (int rank = 0; rank < 4; ++rank) {
      const auto work = static_cast<Nanos>(100 + random() % 201) * kMillisecond;
      collective.gpu_delays[rank] = rank == 1 ? work * 14 / 10 : work;
    }
    pretend.run(1, collective);
  }
  const Verdict verdict = judge(pretend.take_job());
  const auto late = std::ranges::find(verdict.findings, "late_rank", &Finding::kind);
  REQUIRE(late != verdict.findings.end());
  CHECK(late->cost.episode_share == Approx(late->cost_share));
}

TEST_CASE("a loader's cost shows after a collective whose stamps all ranks lost", "[costs]") {
  const Collective lost{.alter = [](int /*rank*/, Event& task) {
    task.source = Source::kEnqueueOnly;
    task.flags |= flag::kBadGpuStamps;
    task.start = task.end = task.origin;
  }};
  const Collective loading{.function = Name::kAllGather, .host_delays = {{2, 20 * kMillisecond}}};
  PretendJob pretend(4);
  for (int step = 0; step < 60; ++step)
    pretend.run(1, loading)
        .run(1, {.function = Name::kReduceScatter})
        .run(1, step % 3 == 0 ? Collective() : lost);
  const Verdict verdict = judge(pretend.take_job());
  CHECK(only_finding<LateRank>(verdict).part == LateRank::Part::kHost);
  CHECK(verdict.findings.front().suspects == std::vector{2});
  CHECK(verdict.findings.front().cost_share == Approx(20 / 26.5).margin(0.05));
}

TEST_CASE("computing may have gone on behind a prefetch, which lowers a slow link's least cost", "[costs]") {
  const auto cost_in = [](Name function) {
    const Verdict verdict = train({.function = function, .link_slowdowns = {{1, 30}}}).verdict;
    only_finding<SlowLink>(verdict);
    return verdict.findings.front().cost;
  };
  const CostDetails prefetches = cost_in(Name::kAllGather), reductions = cost_in(Name::kAllReduce);
  CHECK(prefetches.least_share < reductions.least_share - 0.1);
  CHECK(prefetches.most_share == Approx(reductions.most_share).margin(0.03));
}

TEST_CASE("a late rank's stop is no part of how late it usually is", "[costs][late_rank]") {
  const Collective late{.host_delays = {{2, 4 * kMillisecond}}};
  const Verdict verdict =
      judge(PretendJob(4).run(60, late).run(1, {.host_delays = {{2, 2 * kSecond}}}).run(60, late).take_job());
  REQUIRE(verdict.findings.size() == 2);
  CHECK(verdict.findings[0].kind() == "stall");
  CHECK(std::get<LateRank>(verdict.findings[1].details).arrivals.typical_late_ns ==
        Approx(4 * kMillisecond).epsilon(0.01));
}

TEST_CASE("a rank that is often late can still stop for a second", "[costs][stall]") {
  Collective usual;
  for (int rank = 0; rank < 4; ++rank) usual.gpu_delays[rank] = (rank == 2 ? 1700 : 1500) * kMillisecond;
  Collective stopped = usual;
  stopped.gpu_delays[2] = 2450 * kMillisecond;
  const Verdict verdict = judge(PretendJob(4).run(30, usual).run(1, stopped).run(30, usual).take_job());
  REQUIRE(verdict.findings.size() == 2);
  CHECK(verdict.findings[0].kind() == "late_rank");
  CHECK(verdict.findings[1].kind() == "stall");
}

TEST_CASE("what one delay by a scheduler could cost is no finding, however short the run", "[costs]") {
  const auto findings_in = [](int steps) {
    return judge(PretendJob(4).run(steps, {.host_delays = {{2, 400 * kMicrosecond}}}).take_job())
        .findings.size();
  };
  CHECK(findings_in(20) == 0);
  CHECK(findings_in(60) == 1);
}

TEST_CASE("a cost is measured if the job has steps without the fault", "[costs]") {
  const Collective fault =
      GENERATE(Collective{.gpu_delays = {{1, kMillisecond}}}, Collective{.link_slowdowns = {{1, 30}}});
  const Verdict verdict = train(fault, kSteps / 2).verdict;
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings.front().cost.is_measured);
  CHECK(verdict.findings.front().cost.episode_share == Approx(true_cost(train(fault))).margin(0.02));
}

TEST_CASE("a cost is not measured against steps that had the fault now and then", "[costs]") {
  const Collective fault =
      GENERATE(Collective{.host_delays = {{2, 20 * kMillisecond}}}, Collective{.link_slowdowns = {{1, 30}}});
  const auto cost_after = [&fault](const Collective& now_and_then) {
    PretendJob job(4);
    for (int turn = 0; turn < 6; ++turn) job.run(2, now_and_then).run(4);
    const Verdict verdict = judge(job.run(300, fault).take_job());
    REQUIRE(verdict.findings.size() == 1);
    return verdict.findings.front().cost_ns;
  };
  CHECK(cost_after(fault) == Approx(cost_after({})).epsilon(0.1));
}

TEST_CASE("a cost is not measured against steps in which the late rank is unseen", "[costs]") {
  const Collective slow{.gpu_delays = {{2, 20 * kMillisecond}}};
  Collective unseen = slow;
  unseen.alter = [](int rank, Event& task) {
    if (rank == 0) return;
    task.source = Source::kEnqueueOnly;
    task.flags |= flag::kBadGpuStamps;
    task.start = task.end = task.origin;
  };
  const Verdict verdict = judge(PretendJob(4).run(40).run(40, slow).run(8, unseen).take_job());
  only_finding<LateRank>(verdict);
  CHECK(verdict.findings.front().cost.is_measured);
  CHECK(verdict.findings.front().cost.episode_share == Approx(20 / 22.17).margin(0.02));
}

TEST_CASE("two faults each get a finding, and their costs add up to what mending both gains", "[costs]") {
  const Collective faults =
      GENERATE(Collective{.gpu_delays = {{0, kMillisecond}}, .link_slowdowns = {{2, 9}}},
               Collective{.gpu_delays = {{0, kMillisecond}, {2, kMillisecond}}});
  const Run run = train(faults);
  REQUIRE(run.verdict.findings.size() == 2);
  CHECK(run.verdict.findings[0].cost_share + run.verdict.findings[1].cost_share ==
        Approx(true_cost(run)).epsilon(0.1));
}

TEST_CASE("a step's parts add up, and its best is the healthy job's", "[costs]") {
  const Run healthy = train({}), late = train({.gpu_delays = {{1, kMillisecond}}});
  REQUIRE(healthy.verdict.breakdown);
  REQUIRE(late.verdict.breakdown);
  const StepBreakdown &good = *healthy.verdict.breakdown, &bad = *late.verdict.breakdown;
  CHECK(healthy.verdict.doubts.empty());
  CHECK(good.compute == Approx(4 * kPretendCompute).epsilon(0.02));
  // Only the last bucket's is exposed.
  CHECK(good.transfer == Approx(240e3).epsilon(0.2));
  CHECK(good.waiting < 0.01 * healthy.step_ns);
  CHECK(bad.compute + bad.transfer + bad.waiting + bad.bubble == Approx(late.step_ns).epsilon(0.01));
  CHECK(bad.waiting == Approx(4 * kMillisecond).epsilon(0.1));
  CHECK(bad.best == Approx(healthy.step_ns).epsilon(0.05));
}

TEST_CASE("the critical path of a slow step runs through the late rank's work", "[costs]") {
  const Verdict verdict = train({.gpu_delays = {{1, kMillisecond}}}).verdict;
  REQUIRE(verdict.slow_step);
  Nanos whole = 0, in_its_work = 0;
  for (const auto& [rank, from, to, is_transfer] : verdict.slow_step->critical_path) {
    whole += to - from;
    if (rank == 1 && !is_transfer) in_its_work += to - from;
  }
  CHECK(whole == verdict.slow_step->period.length());
  CHECK(in_its_work > whole * 9 / 10);
}

TEST_CASE("records that the replay cannot give back are no all-clear", "[costs]") {
  // One rank's stamps have shifted by a collective.
  const Collective shifted{
      .alter = [](int rank, Event& task) { task.seq += rank == 0 && task.seq > 0 ? 1 : 0; }};
  PretendJob pretend(4);
  for (int step = 0; step < kSteps; ++step) {
    Collective collective = shifted;
    for (int sender = 0; sender < 4; ++sender) collective.link_slowdowns[sender] = step % 2 == 0 ? 1 : 20;
    pretend.run(1, collective);
  }
  CHECK(doubt_in<doubt::ReplayDiffers>(judge(pretend.take_job())));
}

TEST_CASE("a slowdown before a hang has its own finding", "[costs][hang]") {
  PretendJob pretend(4);
  pretend.run(100).run(40, {.gpu_delays = {{1, kMillisecond}}}).run(100).hang({0, 1, 2});
  const Verdict verdict = judge(pretend.take_job(CaptureType::kDump));
  REQUIRE(verdict.findings.size() == 2);
  CHECK((verdict.findings[0].kind() == "hang" && verdict.findings[0].suspects == std::vector{3}));
  CHECK((verdict.findings[1].kind() == "late_rank" && verdict.findings[1].suspects == std::vector{1}));
}

TEST_CASE("ranks that wait for each other in kernels that are not NCCL's put no host forward",
          "[costs][late_rank]") {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run is to be the same
  PretendJob pretend(8);
  for (int step = 0; step < kSteps; ++step) {
    const auto delay = kMillisecond + static_cast<Nanos>(random() % (100 * kMicrosecond));
    pretend.run(1, {.gpu_delays = {{2, delay}, {5, delay}}});
  }
  const Verdict verdict = judge(pretend.take_job());
  only_finding<LateRank>(verdict);
  CHECK(verdict.findings.front().suspects == std::vector{2, 5});
  CHECK(verdict.findings.front().rank.host.empty());
}
