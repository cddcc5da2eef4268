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
