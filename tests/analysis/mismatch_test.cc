#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("the rank that calls otherwise than the rest is named", "[mismatch]") {
  using enum Mismatch::Term;
  const Mismatch::Term term = GENERATE(kFunction, kSize, kType, kRoot);
  const auto alter = [term](int rank, Event& task) {
    if (rank != 1) return;
    if (term == kFunction) task.function = Name::kAllGather;
    if (term == kSize) task.bytes /= 2;
    if (term == kType) task.task_facts.datatype = Name::kInt32;
    if (term == kRoot) task.peer = 2;
  };
  const Verdict verdict = judge(PretendJob(4).run(3).run(1, {.alter = alter}).take_job());
  const auto& mismatch = only_finding<Mismatch>(verdict);
  CHECK(mismatch.differs_in == term);
  CHECK(mismatch.has_majority);
  CHECK(mismatch.calls.back().ranks == std::vector{0, 2, 3});
  CHECK(verdict.findings.front().suspects == std::vector{1});
}

TEST_CASE("with no majority, the rank that broke with its past comes first", "[mismatch]") {
  const int odd = GENERATE(0, 1);
  const auto alter = [odd](int rank, Event& task) { task.bytes += rank == odd ? 4 : 0; };
  const Verdict verdict = judge(PretendJob(2).run(3).run(1, {.alter = alter}).take_job());
  CHECK_FALSE(only_finding<Mismatch>(verdict).has_majority);
  CHECK(verdict.findings.front().suspects == std::vector{odd, 1 - odd});
}

TEST_CASE("ranks for which NCCL chose another protocol or algorithm are a mismatch", "[mismatch]") {
  const bool in_protocol = GENERATE(true, false);
  const auto choose = [&](int rank, Event& task) {
    task.task_facts.algorithm = rank >= 3 && !in_protocol ? Name::kTree : Name::kRing;
    task.task_facts.protocol = rank >= 3 && in_protocol ? Name::kLL : Name::kSimple;
  };
  const Verdict verdict = judge(PretendJob(5).run(3).run(1, {.alter = choose}).take_job());
  CHECK(only_finding<Mismatch>(verdict).differs_in ==
        (in_protocol ? Mismatch::Term::kProtocol : Mismatch::Term::kAlgorithm));
  CHECK(verdict.findings.front().suspects == std::vector{3, 4});
}

TEST_CASE("ranks of a node that report different parts of a graph do not disagree", "[mismatch]") {
  const auto verdict_for = [](std::uint32_t replay) {
    const auto report = [&](int rank, Event& task) {
      task.replay = replay;
      if (rank == 0) task.bytes = 4;
    };
    std::vector<Capture> captures = PretendJob(4).run(3, {.alter = report}).take_captures();
    for (Capture& capture : captures) {
      capture.host = capture.rank < 2 ? "gpu-0" : "gpu-1";
      capture.members.front().connections.clear();
    }
    return judge(assemble_jobs(std::move(captures)).front());
  };
  CHECK(verdict_for(0).findings.size() == 1);
  CHECK(verdict_for(1).findings.empty());
}
