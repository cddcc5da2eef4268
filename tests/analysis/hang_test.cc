#include <random>

#include "analysis/read/readers.h"
#include "common/model/sample.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("a rank that never calls is the cause of a hang", "[hang]") {
  const Verdict verdict = judge(PretendJob(4).run(3).hang({0, 1, 3}).take_job(CaptureType::kDump));
  const auto& hang = only_finding<Hang>(verdict);
  CHECK(hang.cause == Hang::Cause::kNeverCalled);
  CHECK(hang.op.seq == 3);
  CHECK(hang.waiting == std::vector{0, 1, 3});
  CHECK(verdict.findings.front().suspects == std::vector{2});
  CHECK(verdict.findings.front().cost_ns == Approx(10e9));
}

TEST_CASE("a rank whose GPU never begins is the cause of a hang", "[hang]") {
  const Verdict verdict =
      judge(PretendJob(3).run(3).hang({0, 2}).hang({1}, false).take_job(CaptureType::kDump));
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kGpuStuck);
  CHECK(verdict.findings.front().suspects == std::vector{1});
}

TEST_CASE("where no GPU is seen to begin, maps show a hang once the watchdog would have", "[hang]") {
  const auto verdict_after = [](Nanos lasts) {
    std::vector<Capture> maps =
        PretendJob(3).run(3).hang({0, 2}, false, lasts).take_captures(CaptureType::kMap);
    for (Capture& map : maps) map.reason = "running";
    return judge(assemble_jobs(std::move(maps)).front());
  };
  CHECK(verdict_after(200 * kSecond).findings.empty());
  const Verdict verdict = verdict_after(400 * kSecond);
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kNeverCalled);
  CHECK(verdict.findings.front().suspects == std::vector{1});
}

TEST_CASE("a rank that waits too, but has known longer waits, has not died", "[hang]") {
  const Collective long_wait{.gpu_delays = {{0, 3 * kSecond}, {1, 3 * kSecond}}};
  std::vector<Capture> maps =
      PretendJob(3).run(3).run(1, long_wait).hang({0, 1, 2}).take_captures(CaptureType::kMap);
  for (Capture& map : maps) map.reason = "running";
  const Verdict verdict = judge(assemble_jobs(std::move(maps)).front());
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kUnknown);
}

TEST_CASE("a rank with no file is missing from a hang", "[hang]") {
  std::vector<Capture> dumps = PretendJob(3).run(3).hang({0, 1}).take_captures(CaptureType::kDump);
  dumps.pop_back();
  const Verdict verdict = judge(assemble_jobs(std::move(dumps)).front());
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kMissing);
  CHECK(verdict.findings.front().rank == NamedRank{2});
  CHECK(doubt_in<doubt::MissingFiles>(verdict));
}

TEST_CASE("a rank whose map fell silent has died", "[hang]") {
  PretendJob pretend(2);
  std::vector<Capture> maps = pretend.run(3).take_captures(CaptureType::kMap);
  maps.front() = std::move(pretend.hang({0}).take_captures(CaptureType::kDump).front());
  const Verdict verdict = judge(assemble_jobs(std::move(maps)).front());
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kDied);
  CHECK(verdict.findings.front().rank.number == 1);
}

TEST_CASE("ranks that are all stuck alike are all suspects", "[hang]") {
  const Verdict verdict = judge(PretendJob(3).run(3).hang({0, 1, 2}).take_job(CaptureType::kDump));
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kUnknown);
  CHECK(verdict.findings.front().suspects == std::vector{0, 1, 2});
}

namespace {

// What a rank's dump and its map hold when it has called `called` all-reduces, and the first `ended` have
// ended.
struct Queue {
  static constexpr Nanos kBase = 1'800'000'000 * kSecond, kHangsAt = kSecond;
  int rank, ranks, ended, called;

  Event task(int seq, Nanos now) const {
    Event task{.kind = Kind::kColl, .source = Source::kProxy, .function = Name::kAllReduce, .rank = rank};
    task.task = std::uint64_t{kMaxThreads} * (seq + 1);
    task.seq = seq;
    task.origin = task.start = kHangsAt + (seq - ended) * kMillisecond;
    task.end = seq < ended ? task.start + kMicrosecond : now;
    task.task_facts = {.data_ready = seq <= ended ? task.start : 0};
    if (seq >= ended) task.flags = flag::kUnfinished;
    return task;
  }

  Capture dump(Nanos now) const {
    Capture capture;
    capture.type = CaptureType::kDump;
    capture.reason = called > ended ? "hang" : "peer_hang";
    capture.pid = capture.rank = rank;
    capture.world_size = ranks;
    capture.process_start = capture.base = capture.started = capture.first_event = kBase;
    capture.stopped = capture.last_event = kBase + now;
    MemberBuilder builder;
    builder.member().ranks = ranks;
    for (int seq = 0; seq < called; ++seq) builder.add({task(seq, now), {kPretendComm, ranks}}, 0);
    std::move(builder).add_to(capture);
    return capture;
  }

  // It has room for the first `listed` of those that are open.
  Capture map(Nanos now, int listed) const {
    const auto position = [&](int seq) {
      return ringside_position{.unix_ns = kBase + task(seq, now).start,
                               .seq = static_cast<std::uint64_t>(seq),
                               .peer = -1,
                               .function = static_cast<std::uint8_t>(Name::kAllReduce)};
    };
    MapReader::State state{};
    state.communicators.push_back({.comm = kPretendComm,
                                   .rank = rank,
                                   .ranks = ranks,
                                   .last_enqueued = position(called - 1),
                                   .last_finished = position(ended - 1)});
    for (int seq = ended; seq < std::min(called, ended + listed); ++seq)
      state.open.push_back(sample_of(task(seq, now), {kPretendComm, ranks}, kBase));
    Capture capture = dump(now);
    capture.type = CaptureType::kMap;
    capture.reason = "running";
    capture.members.clear();
    add_map_state(state, capture);
    return capture;
  }
};

}  // namespace

TEST_CASE("more evidence of a hang never blames a rank that waits, nor clears the absent one", "[hang]") {
  std::mt19937 random(13);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto between = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  for (int round = 0; round < 100; ++round) {
    const int ranks = between(2, 5), absent = between(0, ranks - 1), ended = between(2, 20),
              queued = between(1, 150);
    std::vector<std::function<Capture()>> files;
    for (int rank = 0; rank < ranks; ++rank) {
      const Queue queue{rank, ranks, ended, rank == absent ? ended : ended + queued};
      files.emplace_back([queue, now = between(10, 12) * kSecond] { return queue.dump(now); });
      files.emplace_back([queue, now = between(9, 13) * kSecond, listed = between(1, 50)] {
        return queue.map(now, listed);
      });
    }
    std::ranges::shuffle(files, random);
    std::size_t suspects = SIZE_MAX;
    for (std::size_t count = 1; count <= files.size(); ++count) {
      std::vector<Capture> captures;
      for (const auto& file : std::span(files).first(count)) captures.push_back(file());
      const Verdict verdict = judge(assemble_jobs(std::move(captures)).front());
      CAPTURE(round, count);
      if (verdict.findings.empty() && suspects == SIZE_MAX) continue;  // only the absent rank's so far
      const std::vector<int>& named = verdict.findings.front().suspects;
      CAPTURE(ranks, absent, named, only_finding<Hang>(verdict).cause);
      REQUIRE(std::ranges::count(named, absent) == 1);
      REQUIRE(named.size() <= std::exchange(suspects, named.size()));
    }
    REQUIRE(suspects == 1);
  }
}

TEST_CASE("an operation that is still open just after it has moved on is no hang", "[hang]") {
  std::vector<Capture> dumps = PretendJob(3).run(5).hang({0, 1}).take_captures(CaptureType::kDump);
  for (const int rank : {0, 1}) dumps[rank].reason = "resumed";
  Job job;
  job.append(std::move(dumps));
  CHECK(judge(job).findings.empty());
}
